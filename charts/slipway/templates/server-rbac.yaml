apiVersion: v1
kind: ServiceAccount
metadata:
  name: slipway
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slipway.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-server
  labels: {{- include "slipway.labels" . | nindent 4 }}
rules:
  - apiGroups: [slipway.dev]
    resources: [controlplanes, machinedeployments, machinesets, machines, hosts, etcdsnapshots, operations, drivers]
    verbs: [get, list, watch, create, update, patch, delete]
  # Only users delete these. The server creates Clusters only in the dry run of a plan.
  - apiGroups: [slipway.dev]
    resources: [clusters, settings]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [slipway.dev]
    resources:
      {{- range list "clusters" "controlplanes" "machinedeployments" "machinesets" "machines" "etcdsnapshots" "operations" "drivers" "settings" }}
      - {{ . }}/status
      {{- end }}
    verbs: [update, patch]
  - apiGroups: [slipway.dev]
    resources: [clusters/finalizers, controlplanes/finalizers, machinedeployments/finalizers, machinesets/finalizers]
    verbs: [update]
  # Each cluster's state and credentials are in its own namespace, and RBAC cannot select Secrets by type.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  # The dial policy reads the management cluster's ranges.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list{{ if .Values.drivers.local }}, watch{{ end }}]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  {{- if not (.Capabilities.APIVersions.Has "networking.k8s.io/v1/ServiceCIDR") }}
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  {{- end }}
  {{- if .Values.oidc.issuer }}
  - apiGroups: [""]
    resources: [users, groups]
    verbs: [impersonate]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-server
  labels: {{- include "slipway.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-server}
subjects:
  - {kind: ServiceAccount, name: slipway, namespace: {{ .Release.Namespace | quote }}}
---
# This is the same Lease that `slipway serve` uses, so a server outside the chart cannot be the leader at the same time.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway-server
  namespace: kube-system
  labels: {{- include "slipway.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [slipway]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway-server
  namespace: kube-public
  labels: {{- include "slipway.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [slipway-gateway]
    verbs: [patch]
{{- range list "kube-system" "kube-public" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway-server
  namespace: {{ . }}
  labels: {{- include "slipway.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: slipway-server}
subjects:
  - {kind: ServiceAccount, name: slipway, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
