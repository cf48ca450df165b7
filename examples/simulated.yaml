# Simulated machines that run nothing, for trying out rollouts. This needs no root.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: model
spec:
  controlPlane:
    replicas: 3
    machine: {driver: simulated}
  pools:
    - name: workers
      replicas: 10
      machine: {driver: simulated, config: {delay: 2s}}
