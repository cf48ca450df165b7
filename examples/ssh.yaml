# Three servers of your own. docs/ssh.md says how to create the Secret ssh-key.
# `slipway apply` takes their host keys from known_hosts. With kubectl, set hostKey on each Host and bastion.
apiVersion: slipway.dev/v1
kind: Host
metadata:
  name: head
spec: {address: 192.0.2.10, credentialSecret: ssh-key}
---
apiVersion: slipway.dev/v1
kind: Host
metadata:
  name: rack-1
  labels: {use: workers}
spec: {address: 192.0.2.11, user: ops, credentialSecret: ssh-key}
---
apiVersion: slipway.dev/v1
kind: Host
metadata:
  name: rack-2
  labels: {use: workers}
spec:
  address: 198.51.100.12
  credentialSecret: ssh-key
  bastion: {address: 192.0.2.10}
---
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: prod
spec:
  controlPlane:
    machine: {driver: ssh, config: {host: head}}
  pools:
    - name: workers
      replicas: 2
      machine: {driver: ssh, config: {selector: {use: workers}}}
      strategy: {maxSurge: 0, maxUnavailable: 1}
