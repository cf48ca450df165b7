{{- if .Values.networkPolicy.enabled }}
{{- with .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: slipway
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "slipway.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "slipway.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    # A standby replica forwards tunnels and some requests to the leader.
    - ports: [{port: api}, {port: gateway}]
      from:
        - podSelector:
            matchLabels: {{- include "slipway.selector" $ | nindent 14 }}
    - {ports: [{port: api}], from: {{ toJson .apiFrom }}}
    - {ports: [{port: metrics}], from: {{ toJson .metricsFrom }}}
    {{- if $.Values.join.address }}
    - {ports: [{port: gateway}], from: {{ toJson .joinFrom }}}
    {{- end }}
  {{- with .egress }}
  egress:
    - to:
        - podSelector:
            matchLabels: {{- include "slipway.selector" $ | nindent 14 }}
    {{- range . }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
