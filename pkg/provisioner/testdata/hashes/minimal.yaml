spec:
  version: v1.34.3
  controlPlane: {machine: {driver: idle}}
want:
  applied: "cf21217c1169bc9f"
  copied: "7b79efb69bc9a4fc"
  guards: "3b512b401cd39a40"
  membership: "0fba3e4d143cdd26"
  plan: "1ac730f1e700d352"
  recovery: "31d5045b06099b31"
  spec: "51a5c2dd3bc16534"
