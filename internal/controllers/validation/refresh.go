package validation

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/internal/controllers/refresh"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// checkRefreshRequest refuses a value that could never start a refresh. The ID of an earlier one is valid, since it may stay in a repository.
func checkRefreshRequest(p *problems, cluster *v1.Cluster) {
	if value := cluster.Annotations[v1.AnnotationRefresh]; value != "" && !refresh.IsID(value) {
		path := field.NewPath("metadata", "annotations").Key(v1.AnnotationRefresh)
		p.add(path, "must be the value of status.defaults.refreshID; `slipway upgrade NAME --refresh` sets it")
	}
}
