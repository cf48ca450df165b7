# Two Docker containers as nodes. The worker mounts a host directory, publishes a port, and runs bootstrap data before it joins.
apiVersion: v1
kind: Secret
metadata:
  name: first-boot
type: slipway.dev/bootstrap
stringData:
  format: cloud-config
  value: |
    write_files:
      - {path: /etc/motd, content: Made by Slipway}
    runcmd:
      - mkdir -p /var/local-volumes
---
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: dev
spec:
  controlPlane:
    machine: {driver: docker}
  pools:
    - name: workers
      strategy: {maxSurge: 0, maxUnavailable: 1}
      machine:
        driver: docker
        bootstrap: {secret: first-boot}
        config:
          preload: ["debian:bookworm-slim"]
          mounts: [{hostPath: /srv, containerPath: /srv, readOnly: true}]
          ports: [{containerPort: 30080, hostPort: 8080}]
