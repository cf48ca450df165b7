package service

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// onlyGrows reports whether an edit of a Cluster does nothing but add machines to its groups or change its labels.
// That much can be told with no plan, so a caller who may not read the cluster's state can scale up without confirming.
func (s *Service) onlyGrows(ctx context.Context, edit preview.Edit) bool {
	was, now := asCluster(edit.Before), asCluster(edit.After)
	if was == nil || now == nil || !maps.Equal(was.Annotations, now.Annotations) {
		return false
	}
	before, after := takeSizes(was), takeSizes(now)
	if !equality.Semantic.DeepEqual(was.Spec, now.Spec) {
		return false
	}
	for group, size := range after {
		if size == before[group] {
			continue
		}
		// The group may have been scaled by itself, beyond what the spec says.
		stored, err := Resource(s.Caller, group.kind, now.Namespace).Get(ctx, group.name, metav1.GetOptions{})
		if err != nil {
			return false
		}
		actual, _, _ := unstructured.NestedInt64(stored.Object, "spec", "replicas")
		if size < before[group] || int64(size) < actual {
			return false
		}
	}
	return true
}

type groupKey struct{ kind, name string }

// takeSizes removes the size of each group from a Cluster's spec, and returns them.
func takeSizes(cluster *v1.Cluster) map[groupKey]int32 {
	sizes := map[groupKey]int32{}
	take := func(kind, name string, replicas **int32) {
		if *replicas != nil {
			sizes[groupKey{kind, name}], *replicas = **replicas, new(int32)
		}
	}
	spec := &cluster.Spec
	if spec.ControlPlane != nil {
		take("ControlPlane", v1.ControlPlaneName(cluster.Name), &spec.ControlPlane.Replicas)
	}
	if spec.Etcd != nil {
		take("ControlPlane", v1.EtcdName(cluster.Name), &spec.Etcd.Replicas)
	}
	for i, pool := range spec.Pools {
		take("MachineDeployment", v1.PoolName(cluster.Name, pool.Name), &spec.Pools[i].Replicas)
	}
	return sizes
}
