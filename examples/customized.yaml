# One node, with flags, networks, a private registry and an add-on.
apiVersion: v1
kind: Secret
metadata:
  name: registry-login
type: slipway.dev/registry
stringData:
  username: robot
  password: replace-me
---
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: solo
spec:
  controlPlane:
    roles: [etcd, controlplane, worker]
    machine: {driver: sandbox}
  components:
    kubelet:
      args:
        max-pods: "200"
        serialize-image-pulls: "true"
  network:
    podCIDRs: [10.200.0.0/16]
    serviceCIDRs: [10.201.0.0/16]
  registries:
    - host: registry.example.com
      credentialSecret: registry-login
  addons:
    - name: team
      manifest: |
        apiVersion: v1
        kind: Namespace
        metadata:
          name: team
