spec:
  version: v1.34.3
  engine: {driver: hosted, config: {region: north}, credentialSecret: credential}
  pools:
    - {name: web, replicas: 3, labels: {tier: web}, machine: {driver: hosted, config: {size: large}}}
    - {name: batch, autoscale: {min: 1, max: 4}, machine: {driver: hosted}}
want:
  applied: "f36299db717e3699"
  copied: "e3b0c44298fc1c14"
  guards: "e72e622ec7ac1442"
  membership: "0fba3e4d143cdd26"
  plan: "033b3758e4ad9633"
  recovery: "e3b0c44298fc1c14"
  spec: "943e4d794cb60c71"
