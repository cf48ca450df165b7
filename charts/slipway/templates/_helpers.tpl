{{/* A management cluster has only one Slipway installation, so the names do not depend on the release name. */}}
{{- define "slipway.selector" -}}
app.kubernetes.io/name: slipway
{{- end }}

{{- define "slipway.labels" -}}
{{ include "slipway.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "slipway.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "slipway.url" -}}
{{- if .Values.api.url }}{{ .Values.api.url }}{{ else if .Values.ingress.enabled }}https://{{ .Values.ingress.host }}{{ end }}
{{- end }}

{{/* Kubernetes would read $(NAME) in an argument or a variable as a reference. */}}
{{- define "slipway.literal" -}}
{{ . | replace "$" "$$" | toJson }}
{{- end }}

{{/* The kinds that a tenant has in a namespace. */}}
{{- define "slipway.tenantKinds" -}}
[clusters, controlplanes, machinedeployments, machinesets, machines, hosts, etcdsnapshots, operations]
{{- end }}

{{/* The environment variables for the server's proxy. The management cluster's API is always reached directly. */}}
{{- define "slipway.proxyEnv" -}}
{{- if and .url .secret }}{{ fail "give proxy.url or proxy.secret, not both" }}{{ end }}
{{- if or .url .secret }}
{{- range list "HTTP_PROXY" "HTTPS_PROXY" }}
{{- if $.secret }}
- {name: {{ . }}, valueFrom: {secretKeyRef: {name: {{ quote $.secret }}, key: url}}}
{{- else }}
- {name: {{ . }}, value: {{ include "slipway.literal" $.url }}}
{{- end }}
{{- end }}
- {name: NO_PROXY, value: {{ concat (list "$(KUBERNETES_SERVICE_HOST)" ".svc" ".cluster.local") .privateRanges .noProxy | join "," | toJson }}}
{{- end }}
{{- end }}
