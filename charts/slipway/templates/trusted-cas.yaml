{{- with .Values.trustedCAs }}
{{- if contains "PRIVATE KEY" . }}{{ fail "trustedCAs holds a private key; give only certificates" }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: slipway-trusted-cas
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "slipway.labels" $ | nindent 4 }}
data:
  ca.crt: {{ . | replace "\ufeff" "" | toJson }}
{{- end }}
