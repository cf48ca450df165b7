# docs/install.md explains these values.

image:
  # The name that scripts/image built or pushed the image with.
  repository: localhost/slipway/slipway
  # Defaults to the chart's appVersion. A digest overrides the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2
# The leader election lease: how long the other replicas wait before they take over from a leader that has crashed.
leaseSeconds: 15

log:
  level: info
  format: json

# These drivers give anyone who can create a Cluster access to the server's own resources.
drivers:
  sandbox: false
  docker: false
  local: false
  simulated: false

# Addresses that the server refuses to connect to for a tenant, to prevent server-side request forgery. allow overrides deny.
dialPolicy:
  deny: [loopback, link-local, management-pods, management-services, management-nodes]
  allow: []

releases:
  # upstream, a mirror's URL, oci://registry/prefix, or a path within the volume.
  # Defaults to the volume if there is one, and otherwise to the setting release-source.
  source: ""
  # Any volume source. It is mounted at /releases, and can also contain plugins.
  volume: {}
  # A Secret of type kubernetes.io/dockerconfigjson, for releases and plugins in a registry.
  registrySecret: ""

# The server's HTTP proxy, for releases, plugins, cloud APIs and single sign-on. See docs/proxy.md.
proxy:
  # Either a URL without a password, or a Secret whose key "url" holds a URL with a password.
  url: ""
  secret: ""
  # Destinations that bypass the proxy, in addition to the management cluster's API and Services, and privateRanges.
  noProxy: []
  # These ranges contain the replicas' own addresses, and those of most nodes.
  privateRanges: [10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12, 192.168.0.0/16, "fc00::/7"]

# PEM certificates of certificate authorities that the server trusts in addition to the public ones.
trustedCAs: ""

# Each pod's download cache: any volume source. Defaults to an emptyDir.
cache:
  volume: {}

api:
  # The URL at which users reach the API and the UI. Defaults to the URL of the Ingress.
  url: ""
  # A Secret of type kubernetes.io/tls. Without one, the server issues its own certificate.
  tlsSecret: ""
  service:
    type: ClusterIP
    port: 443
    annotations: {}

# Single sign-on with OpenID Connect. If it is configured, the server is allowed to impersonate users and groups.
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
  # The Service uses HTTPS. Most ingress controllers need an annotation that sets the backend protocol.
  annotations: {}

# Hosts that dial out.
join:
  # The host and port at which they reach the Service slipway-gateway. If empty, that Service is not created.
  address: ""
  service:
    type: LoadBalancer
    port: 9443
    nodePort: 0
    annotations: {}

rbac:
  # Aggregates the permissions of slipway-viewer and slipway-editor into the Kubernetes roles view and edit.
  aggregate: false
  # The groups that can read Drivers and Settings, which the UI needs for its forms.
  catalogGroups: ["system:authenticated"]

# See docs/monitoring.md. serviceMonitor and rules need the Prometheus operator.
monitoring:
  serviceMonitor: {enabled: false, interval: 30s}
  rules: {enabled: false}
  # A ConfigMap with the labels that Grafana's sidecar selects.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
  # Labels for the ServiceMonitor, the rules and the dashboard.
  labels: {}

networkPolicy:
  enabled: false
  # The peers that may reach each port. An empty list allows all.
  apiFrom: []
  joinFrom: []
  metricsFrom: []
  # Egress rules. An empty list allows all egress.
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
