{{- /*
The CRDs are templates, and not in crds/, so that an upgrade updates them. Deleting a CRD would delete
every resource of its kind, and deleting a policy would disable deletionProtection, so an uninstall keeps both.
*/}}
{{- $revision := .Files.Get "files/definition-revision" | trim }}
{{- $present := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "clusters.slipway.dev" }}
{{- if gt (dig "metadata" "annotations" "slipway.dev/definition-revision" "0" $present | atoi) (atoi $revision) }}
{{- fail "this cluster has the CRDs of a newer Slipway; this chart's older CRDs would drop fields from its resources" }}
{{- end }}
{{- $documents := .Files.Get "files/policies.yaml" | splitList "\n---\n" }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $documents = append $documents ($.Files.Get $path) }}
{{- end }}
{{- range $documents }}
{{- $object := fromYaml . }}
{{- $annotations := dict "helm.sh/resource-policy" "keep" "slipway.dev/definition-revision" $revision }}
{{- $_ := set $object.metadata "annotations" (merge $annotations ($object.metadata.annotations | default dict)) }}
---
{{ toYaml $object }}
{{- end }}
