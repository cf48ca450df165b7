package workload

// Helm's mark on an object of a chart that is never to be deleted.
const (
	AnnotationResourcePolicy = "helm.sh/resource-policy"
	PolicyKeep               = "keep"
)
