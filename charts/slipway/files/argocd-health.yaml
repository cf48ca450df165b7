# Argo CD's custom health check for Clusters, as a patch for the ConfigMap argocd-cm.
data:
  resource.customizations.health.slipway.dev_Cluster: |
    local status = obj.status or {}
    if (status.observedGeneration or 0) < (obj.metadata.generation or 0) then
      return {status = "Progressing", message = "Slipway has not seen this spec yet"}
    end
    local health = {Ready = "Healthy", Failed = "Degraded", Degraded = "Degraded", Paused = "Suspended"}
    return {status = health[status.phase] or "Progressing", message = status.message or ""}
