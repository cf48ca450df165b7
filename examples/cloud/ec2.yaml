# A cluster of the native engine on EC2 instances in three zones. First add the driver and the credentials; see docs/ec2.md.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: lab
spec:
  controlPlane:
    replicas: 3
    machine:
      driver: ec2
      credentialSecret: aws
      config:
        region: eu-west-1
        image: ami-0123456789abcdef0
        instanceType: m7i.large
        subnets: [subnet-0a1b2c3d, subnet-4e5f6a7b, subnet-8c9d0e1f]
        securityGroups: [sg-0a1b2c3d]
  pools:
    - name: workers
      replicas: 3
      machine:
        driver: ec2
        credentialSecret: aws
        config:
          region: eu-west-1
          image: ami-0123456789abcdef0
          instanceType: m7i.xlarge
          subnets: [subnet-0a1b2c3d, subnet-4e5f6a7b, subnet-8c9d0e1f]
          securityGroups: [sg-0a1b2c3d]
          diskSize: 100
          spot: true
          tags: {team: lab}
