package service

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// onlyGrows reports whether an edit of a Cluster does nothing but add machines to its groups or change its labels.
// That much can be told with no plan: by a caller who may not read the cluster's state, or of an engine that cannot say what it will do.
func (p *Proposal) onlyGrows(ctx context.Context, edit preview.Edit) bool {
	// A Secret or ConfigMap that changes with it may bring about anything.
	if slices.ContainsFunc(p.Edits, func(e preview.Edit) bool { return mayBeWriteOnly(e.After) && len(preview.Diff(e.Before, e.After)) > 0 }) {
		return false
	}
	was, now := AsCluster(edit.Before), AsCluster(edit.After)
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
		if size < before[group] {
			return false
		}
		// The group may have been scaled by itself, beyond what the spec says. A pool that its engine runs has no such resource.
		stored, err := Resource(p.by.caller, group.kind, now.Namespace).Get(ctx, group.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return false
		}
		if actual, _, _ := unstructured.NestedInt64(stored.Object, "spec", "replicas"); int64(size) < actual {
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
