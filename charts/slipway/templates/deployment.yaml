{{- $args := list "serve" "--install=false" "--listen=:9440" "--api-listen=:9443" (printf "--lease-duration=%ds" (int .Values.leaseSeconds)) }}
{{- $args = concat $args (list (print "--log-level=" .Values.log.level) (print "--log-format=" .Values.log.format)) }}
{{- range list "" (print "." .Release.Namespace) (print "." .Release.Namespace ".svc") (print "." .Release.Namespace ".svc.cluster.local") }}
{{- $args = append $args (print "--api-host=slipway" .) }}
{{- end }}
{{- if .Values.ingress.enabled }}
{{- $args = append $args (print "--api-host=" (required "ingress.host is needed with ingress.enabled" .Values.ingress.host)) }}
{{- end }}
{{- with include "slipway.url" . }}
{{- $args = append $args (print "--api-url=" .) }}
{{- end }}

{{- /* Each entry is a path, and the volume to mount there read-only. */}}
{{- $mounts := dict }}
{{- with .Values.api.tlsSecret }}
{{- $args = concat $args (list "--api-tls-cert-file=/etc/slipway/tls/tls.crt" "--api-tls-key-file=/etc/slipway/tls/tls.key") }}
{{- $_ := set $mounts "/etc/slipway/tls" (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- with .Values.oidc }}
{{- if .issuer }}
{{- $_ := required "api.url or an Ingress is needed with oidc.issuer" (include "slipway.url" $) }}
{{- $args = concat $args (list (print "--oidc-issuer=" .issuer) (print "--oidc-client-id=" (required "oidc.clientID is needed with oidc.issuer" .clientID))) }}
{{- $args = concat $args (list (print "--oidc-username-claim=" .usernameClaim) (print "--oidc-groups-claim=" .groupsClaim) (print "--oidc-prefix=" .prefix)) }}
{{- range .scopes }}
{{- $args = append $args (print "--oidc-scope=" .) }}
{{- end }}
{{- with .clientSecretName }}
{{- $args = append $args "--oidc-client-secret-file=/etc/slipway/oidc/clientSecret" }}
{{- $_ := set $mounts "/etc/slipway/oidc" (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- with .caConfigMap }}
{{- $args = append $args "--oidc-ca-file=/etc/slipway/oidc-ca/ca.crt" }}
{{- $_ := set $mounts "/etc/slipway/oidc-ca" (dict "configMap" (dict "name" .)) }}
{{- end }}
{{- end }}
{{- end }}

{{- $disabled := list }}
{{- range $name, $enabled := .Values.drivers }}
{{- if not $enabled }}{{ $disabled = append $disabled $name }}{{ end }}
{{- end }}
{{- $env := dict "HOME" "/tmp" "SLIPWAY_HOME" "/var/lib/slipway" "SLIPWAY_CACHE" "/var/cache/slipway" "SLIPWAY_DISABLED_DRIVERS" (join "," $disabled) }}
{{- $_ := set $env "SLIPWAY_DIAL_DENY" (join "," .Values.dialPolicy.deny) }}
{{- $_ := set $env "SLIPWAY_DIAL_ALLOW" (join "," .Values.dialPolicy.allow) }}
{{- $_ := set $env "SLIPWAY_JOIN_LISTEN" "0.0.0.0:9444" }}
{{- $_ := set $env "SLIPWAY_JOIN_ADDRESS" .Values.join.address }}
{{- $_ := set $env "SLIPWAY_RELEASE_SOURCE" (.Values.releases.source | default (ternary "" "/releases" (empty .Values.releases.volume))) }}
{{- with .Values.releases.volume }}
{{- $_ := set $mounts "/releases" . }}
{{- end }}
{{- with .Values.releases.registrySecret }}
{{- $_ := set $env "DOCKER_CONFIG" "/etc/slipway/registry" }}
{{- $_ := set $mounts "/etc/slipway/registry" (dict "secret" (dict "secretName" . "items" (list (dict "key" ".dockerconfigjson" "path" "config.json")))) }}
{{- end }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- with .Values.trustedCAs }}
{{- $_ := set $env "SSL_CERT_DIR" "/etc/slipway/trusted-cas:/etc/ssl/certs" }}
{{- $_ := set $mounts "/etc/slipway/trusted-cas" (dict "configMap" (dict "name" "slipway-trusted-cas")) }}
{{- /* They are read only at startup, so a change must restart the pods. */}}
{{- $_ := set $annotations "slipway.dev/trusted-cas" (sha256sum .) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slipway
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slipway.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "slipway.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- merge (include "slipway.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: slipway
      # The environment variables for a Service named slipway would start with SLIPWAY_, and could be mistaken for settings.
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "slipway.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: slipway
          image: {{ include "slipway.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- range $args }}
            - {{ include "slipway.literal" . }}
            {{- end }}
            - --advertise-address=$(POD_IP)
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- range $name, $value := $env }}
            {{- if $value }}
            - {name: {{ $name }}, value: {{ include "slipway.literal" $value }}}
            {{- end }}
            {{- end }}
            {{- include "slipway.proxyEnv" .Values.proxy | nindent 12 }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9440}
            - {name: api, containerPort: 9443}
            - {name: gateway, containerPort: 9444}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 5
          # Gives the Services time to stop routing to this pod before the server stops accepting requests.
          lifecycle:
            preStop: {sleep: {seconds: 2}}
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: home, mountPath: /var/lib/slipway}
            - {name: cache, mountPath: /var/cache/slipway}
            - {name: tmp, mountPath: /tmp}
            {{- range $path, $_ := $mounts }}
            - {name: {{ base $path }}, mountPath: {{ $path }}, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {{ set (.Values.cache.volume | default (dict "emptyDir" dict) | deepCopy) "name" "cache" | toJson }}
        {{- range $path, $volume := $mounts }}
        - {{ set (deepCopy $volume) "name" (base $path) | toJson }}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: slipway
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slipway.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "slipway.selector" . | nindent 6 }}
{{- end }}
