apiVersion: v1
kind: Secret
metadata: {name: example}
type: slipway.dev/credential
stringData: {token: open-sesame}
---
apiVersion: slipway.dev/v1
kind: Cluster
metadata: {name: pretend}
spec:
  engine:
    driver: example
    credentialSecret: example
    config: {nodes: 3}
