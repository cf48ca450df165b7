# docs/install.md explains these.

image:
  # What scripts/image has named it, or pushed it as.
  repository: localhost/slipway/slipway
  # Empty means the chart's appVersion. A digest takes the place of the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2
# How long the other replicas wait for a leader that has died.
leaseSeconds: 15

log:
  level: info
  format: json

# These give whoever can make a Cluster something of the server's own.
drivers:
  sandbox: false
  docker: false
  local: false
  simulated: false

# What the server does not dial for a tenant. An entry of allow wins.
dialPolicy:
  deny: [loopback, link-local, management-pods, management-services, management-nodes]
  allow: []

releases:
  # upstream, a mirror's URL, oci://registry/prefix, or a path within the volume.
  # Empty means the volume if there is one, and else the setting release-source.
  source: ""
  # Any volume source. It is mounted at /releases, and may hold plugins too.
  volume: {}
  # A Secret of type kubernetes.io/dockerconfigjson, for releases and plugins in a registry.
  registrySecret: ""

# The server's own way out, for releases, plugins, clouds and single sign-on. docs/proxy.md explains these.
proxy:
  # Either a URL with no password, or a Secret whose key url has one with a password.
  url: ""
  secret: ""
  # What is reached directly, beside the management cluster's API and Services, and privateRanges.
  noProxy: []
  # These hold the replicas' own addresses, and most nodes'.
  privateRanges: [10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12, 192.168.0.0/16, "fc00::/7"]

# PEM certificates of authorities that the server trusts beside the public ones.
trustedCAs: ""

# Where each pod keeps what it has fetched: any volume source. Empty means an emptyDir.
cache:
  volume: {}

api:
  # The URL at which people reach the API and the UI. Empty means that of the Ingress.
  url: ""
  # A Secret of type kubernetes.io/tls. Without one, the server makes a certificate.
  tlsSecret: ""
  service:
    type: ClusterIP
    port: 443
    annotations: {}

# Login in the browser. With it, the server may impersonate users and groups.
oidc:
  issuer: ""
  clientID: ""
  # A Secret with the key clientSecret, and a ConfigMap with the key ca.crt.
  clientSecretName: ""
  caConfigMap: ""
  usernameClaim: email
  groupsClaim: groups
  prefix: "oidc:"
  scopes: []

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # The Service speaks HTTPS, which most controllers are told by an annotation.
  annotations: {}

# Hosts that dial out.
join:
  # The host and port at which they reach the Service slipway-gateway. Empty means that there is none.
  address: ""
  service:
    type: LoadBalancer
    port: 9443
    nodePort: 0
    annotations: {}

rbac:
  # Gives Kubernetes' own view and edit roles the rights of slipway-viewer and slipway-editor.
  aggregate: false
  # The groups that may read Drivers and Settings, from which the UI makes its forms.
  catalogGroups: ["system:authenticated"]

# docs/monitoring.md explains these. The first two need the Prometheus operator.
monitoring:
  serviceMonitor: {enabled: false, interval: 30s}
  rules: {enabled: false}
  # A ConfigMap, for a Grafana that looks for these labels.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
  # For all three.
  labels: {}

networkPolicy:
  enabled: false
  # The peers that may reach each port. An empty list means all.
  apiFrom: []
  joinFrom: []
  metricsFrom: []
  # Egress rules. An empty list leaves egress open.
  egress: []

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 2Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
