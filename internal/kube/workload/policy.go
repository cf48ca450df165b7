package workload

// Helm's annotation for a chart's object that must never be deleted.
const (
	AnnotationResourcePolicy = "helm.sh/resource-policy"
	PolicyKeep               = "keep"
)
