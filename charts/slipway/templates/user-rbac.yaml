{{- /* Each role includes the rules of the previous one. */}}
{{- range $rank, $role := list "viewer" "editor" "admin" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-{{ $role }}
  labels:
    {{- include "slipway.labels" $ | nindent 4 }}
    {{- if and $.Values.rbac.aggregate (lt $rank 2) }}
    rbac.authorization.k8s.io/aggregate-to-{{ index (list "view" "edit") $rank }}: "true"
    {{- end }}
rules:
  - apiGroups: [slipway.dev]
    resources: {{ include "slipway.tenantKinds" $ }}
    verbs: [get, list, watch]
  - apiGroups: [slipway.dev]
    resources: [clusters/plan, clusters/why]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
  {{- if ge $rank 1 }}
  - apiGroups: [slipway.dev]
    resources: {{ include "slipway.tenantKinds" $ }}
    verbs: [create, update, patch, delete]
  - apiGroups: [slipway.dev]
    resources: [controlplanes/scale, machinedeployments/scale, machinesets/scale]
    verbs: [get, update, patch]
  - apiGroups: [slipway.dev]
    resources: [clusters/logs]
    verbs: [get]
  - apiGroups: [slipway.dev]
    resources: [clusters/kubeconfig]
    verbs: [create]
  # For supplying a credential or a file. Permission to read or change these would also cover those of other applications.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [create]
  {{- end }}
  {{- if ge $rank 2 }}
  # The server's own credential for a cluster. The CLI records its use as an Event.
  - apiGroups: [slipway.dev]
    resources: [clusters/admin-kubeconfig]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [slipway.dev]
    resources: [drivers, settings]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-catalog
  labels: {{- include "slipway.labels" . | nindent 4 }}
rules:
  - apiGroups: [slipway.dev]
    resources: [drivers, settings]
    verbs: [get, list, watch]
{{- with .Values.rbac.catalogGroups }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-catalog
  labels: {{- include "slipway.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-catalog}
subjects:
  {{- range . }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
{{- end }}
