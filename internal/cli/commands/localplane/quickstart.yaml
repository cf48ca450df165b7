# One control-plane node and two workers, each a sandbox host on this machine.
# This is what `slipway up` makes when it is given no file.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: dev
spec:
  controlPlane:
    machine: {driver: sandbox}
  pools:
    - name: workers
      replicas: 2
      machine: {driver: sandbox}
