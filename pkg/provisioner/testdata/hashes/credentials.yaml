spec:
  version: v1.34.3
  controlPlane: {machine: {driver: idle}}
  endpoint: {host: 192.0.2.10, port: 443}
  registries:
    - {host: registry.example.com, credentialSecret: registry}
    - {host: docker.io, mirrors: ["https://mirror.example.com"]}
  proxy: {url: "http://proxy.example.com:3128", credentialSecret: proxy, noProxy: [z.example.com, a.example.com]}
  trustedCAs: "# A comment.\nCERTIFICATE_HERE"
  pki: {caSecret: ca, certificateLifetime: 720h}
  snapshots:
    schedule: "0 * * * *"
    retention: 9
    keySecret: key
    s3: {endpoint: s3.example.com, bucket: backups, credentialSecret: bucket}
  addons:
    - {name: inline, manifest: "{apiVersion: v1, kind: Namespace, metadata: {name: inline}}"}
    - {name: stored, secret: objects}
want:
  applied: "051811fdbc34c180"
  copied: "7b79efb69bc9a4fc"
  guards: "f5cccfd2b3c4b05f"
  membership: "0fba3e4d143cdd26"
  plan: "9ddd9a10923c44c0"
  recovery: "0506604d4008f8f1"
  spec: "d8065d1ed7aa1490"
