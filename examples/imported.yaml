# Monitors a cluster that was created elsewhere. First store its kubeconfig in a Secret:
#   kubectl create secret generic legacy-access --type slipway.dev/kubeconfig --from-file value=legacy.kubeconfig
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: legacy
spec:
  engine:
    driver: imported
    credentialSecret: legacy-access
