// Package topology keeps a ControlPlane or a MachineDeployment for each group of machines in a Cluster's spec.
// It computes the desired writes as values. Apply makes them, as far as it is safe now, and Plan describes them.
package topology

import (
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// managed reports whether the provisioner keeps groups for a spec.
// No machine is created for one that is refused or incomplete, or whose engine runs the pools itself.
func managed(spec effective.Spec) bool {
	return spec.Desired != nil && spec.EngineInfo().PoolSchema == nil
}

// write takes one group from how it is stored to how it is wanted.
type write[T lifecycle.Object] struct {
	// stored is nil for a group that is to be created.
	stored, wanted T
	// fields records what has been copied to wanted.
	fields copier
}

func (w write[T]) creates() bool {
	var none T
	return w.stored == none
}

type poolWrite struct {
	write[*v1.MachineDeployment]
	spec v1.Pool
}

// writes take a cluster's groups to its spec.
type writes struct {
	planes []write[*v1.ControlPlane]
	pools  []poolWrite
	// These groups have left the spec.
	removedPools  []*v1.MachineDeployment
	removedPlanes []*v1.ControlPlane
	// conflicts say which groups cannot be created, because another object has their name.
	conflicts []string
}

// desiredWrites changes nothing. limit says which edits of a stored group must wait.
func desiredWrites(s *scope.Scope, spec *v1.ClusterSpec, limit func(group metav1.Object) limits) (all writes) {
	cluster := s.Cluster
	// The wanted objects share the spec's maps and lists.
	spec = spec.DeepCopy()

	planes := map[string]*v1.ControlPlanePool{v1.ControlPlaneName(cluster.Name): spec.ControlPlane, v1.EtcdName(cluster.Name): spec.Etcd}
	for _, name := range slices.Sorted(maps.Keys(planes)) {
		if planes[name] == nil {
			continue
		}
		stored, _ := s.Runtime.ControlPlanes.Get(cluster.Namespace, name)
		if stored != nil && !all.mayWrite(cluster, "ControlPlane", stored) {
			continue
		}
		w := newWrite(cluster, name, stored, &v1.ControlPlane{}, limit)
		copyControlPlane(w.wanted, w.fields, cluster.Name, spec, planes[name])
		if w.creates() {
			keepRestartTime(&w.wanted.Spec.Template, selected(s, machinegroup.ControlPlaneSelector(name)))
		}
		all.planes = append(all.planes, w)
	}
	for _, pool := range spec.Pools {
		name := v1.PoolName(cluster.Name, pool.Name)
		stored, _ := s.Runtime.MachineDeployments.Get(cluster.Namespace, name)
		if stored != nil && !all.mayWrite(cluster, "MachineDeployment", stored) {
			continue
		}
		w := newWrite(cluster, name, stored, &v1.MachineDeployment{}, limit)
		copyPool(w.wanted, w.fields, cluster.Name, pool)
		if w.creates() {
			keepSurvivors(w.wanted, pool, selected(s, w.wanted.Spec.Selector))
		}
		all.pools = append(all.pools, poolWrite{w, pool})
	}
	for _, pool := range s.Pools() {
		if HasLeft(cluster, spec, pool) && pool.DeletionTimestamp == nil {
			all.removedPools = append(all.removedPools, pool)
		}
	}
	for _, plane := range s.ControlPlanes() {
		if planes[plane.Name] == nil && generated(cluster, plane) && plane.DeletionTimestamp == nil {
			all.removedPlanes = append(all.removedPlanes, plane)
		}
	}
	return all
}

// mayWrite is false for an object that is being deleted, and for one that is not the Cluster's, which it notes as a conflict.
func (w *writes) mayWrite(cluster *v1.Cluster, kind string, stored metav1.Object) bool {
	if !generated(cluster, stored) {
		const what = "the name of %s %s, which this Cluster did not create; rename the pool or delete that object"
		w.conflicts = append(w.conflicts, fmt.Sprintf(what, kind, stored.GetName()))
		return false
	}
	return stored.GetDeletionTimestamp() == nil
}

// newWrite starts from a copy of the stored group, or from the empty object if there is none.
func newWrite[T lifecycle.Object](cluster *v1.Cluster, name string, stored, empty T, limit func(metav1.Object) limits) write[T] {
	w := write[T]{stored: stored, wanted: empty, fields: copier{next: map[string]string{}}}
	if !w.creates() {
		w.wanted = stored.DeepCopyObject().(T)
		w.fields.last = copied(stored)
		w.fields.limits = limit(stored)
		return w
	}
	w.wanted.SetNamespace(cluster.Namespace)
	w.wanted.SetName(name)
	w.wanted.SetLabels(map[string]string{v1.LabelCluster: cluster.Name})
	w.wanted.SetAnnotations(map[string]string{})
	w.wanted.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(cluster, v1.GroupVersion.WithKind("Cluster"))})
	return w
}

// generated reports whether a group was created from this Cluster's spec.
func generated(cluster *v1.Cluster, group metav1.Object) bool {
	_, copied := group.GetAnnotations()[annotationCopied]
	return copied && metav1.IsControlledBy(group, cluster)
}

// poolInSpec returns the entry of spec.pools that has a MachineDeployment's name.
func poolInSpec(cluster *v1.Cluster, spec *v1.ClusterSpec, pool *v1.MachineDeployment) (v1.Pool, bool) {
	for _, entry := range spec.Pools {
		if v1.PoolName(cluster.Name, entry.Name) == pool.Name {
			return entry, true
		}
	}
	return v1.Pool{}, false
}

// HasLeft reports whether a pool was created from the Cluster's spec, and is no longer in it.
func HasLeft(cluster *v1.Cluster, spec *v1.ClusterSpec, pool *v1.MachineDeployment) bool {
	_, inSpec := poolInSpec(cluster, spec, pool)
	return !inSpec && generated(cluster, pool)
}

// StrategyOf returns the strategy that a pool has once the spec is copied to it.
func StrategyOf(cluster *v1.Cluster, spec *v1.ClusterSpec, pool *v1.MachineDeployment) v1.Strategy {
	entry, inSpec := poolInSpec(cluster, spec, pool)
	if inSpec && generated(cluster, pool) && copied(pool)["strategy"] != scope.Digest(nil, entry.Strategy) {
		return entry.Strategy
	}
	return pool.Spec.Strategy
}

func machinesIn(s *scope.Scope, pool *v1.MachineDeployment) []*v1.Machine {
	return slices.DeleteFunc(s.Machines(), func(m *v1.Machine) bool {
		own := s.PoolOf(m)
		return own == nil || own.Name != pool.Name
	})
}

// selected also finds the Machines that have survived an earlier group of the same name.
func selected(s *scope.Scope, selector metav1.LabelSelector) []*v1.Machine {
	return slices.DeleteFunc(s.Machines(), func(m *v1.Machine) bool { return !machinegroup.Selects(selector, m) })
}

// keepRestartTime gives a new template the last `rollout restart` of its surviving machines, which it would otherwise replace.
func keepRestartTime(template *v1.MachineTemplate, survivors []*v1.Machine) {
	if len(survivors) == 0 {
		return
	}
	newest := slices.MaxFunc(survivors, func(a, b *v1.Machine) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	if at, restarted := newest.Annotations[v1.AnnotationRestartedAt]; restarted {
		template.Metadata.Annotations = map[string]string{v1.AnnotationRestartedAt: at}
	}
}

// keepSurvivors makes a new pool fit its surviving machines. An autoscaled pool's size is recorded nowhere else.
func keepSurvivors(group *v1.MachineDeployment, pool v1.Pool, survivors []*v1.Machine) {
	keepRestartTime(&group.Spec.Template, survivors)
	if bounds := pool.Autoscale; bounds != nil && len(survivors) > 0 {
		group.Spec.Replicas = new(min(max(int32(len(survivors)), bounds.Min), bounds.Max))
	}
}
