apiVersion: v1
kind: Service
metadata:
  name: slipway
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slipway.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.api.service.annotations }}
spec:
  type: {{ .Values.api.service.type }}
  selector: {{- include "slipway.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.api.service.port }}, targetPort: api, appProtocol: https}
---
# Metrics need no authentication, so they are not on any Service that could be exposed.
apiVersion: v1
kind: Service
metadata:
  name: slipway-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "slipway.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector: {{- include "slipway.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9440, targetPort: metrics}
{{- if .Values.join.address }}
{{- with .Values.join.service }}
---
apiVersion: v1
kind: Service
metadata:
  name: slipway-gateway
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "slipway.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  type: {{ .type }}
  selector: {{- include "slipway.selector" $ | nindent 4 }}
  ports:
    - name: gateway
      port: {{ .port }}
      targetPort: gateway
      {{- with .nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- end }}
{{- end }}
