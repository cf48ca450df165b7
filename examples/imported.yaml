# Watches a cluster that was made elsewhere. Its kubeconfig comes first:
#   kubectl create secret generic legacy-access --type slipway.dev/kubeconfig --from-file value=legacy.kubeconfig
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: legacy
spec:
  engine:
    driver: imported
    credentialSecret: legacy-access
