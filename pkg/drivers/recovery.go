package drivers

import (
	corev1 "k8s.io/api/core/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Recovery is the content of Request.Recovery: the resources from which a Cluster can be created again.
// It holds credentials, so a Snapshotter that stores it must encrypt it.
type Recovery struct {
	Spec       v1.ClusterSpec     `json:"spec"`
	Secrets    []corev1.Secret    `json:"secrets,omitempty"`
	ConfigMaps []corev1.ConfigMap `json:"configMaps,omitempty"`
}
