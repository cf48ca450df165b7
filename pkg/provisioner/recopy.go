package provisioner

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/provisioner/topology"
)

// IsCopied is topology.IsCopied.
func IsCopied[T int32 | bool](group metav1.Object, field string, value T) bool {
	return topology.IsCopied(group, field, value)
}

// Recopy is topology.Recopy.
func Recopy(group metav1.Object, field string) map[string]string {
	return topology.Recopy(group, field)
}
