package machinegroup

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/internal/drivers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Group is the pool, set or control plane that replaces a Machine. It is found by the
// Machine's labels, since the Machine's owner may have been deleted and created again.
type Group struct {
	// Name includes the kind, as in "pool dev-workers".
	Name     string
	Selector metav1.LabelSelector
	// MinAvailable is how many of its machines must be available. A machine is available once it has been Ready for MinReadySeconds.
	MinAvailable    int
	MinReadySeconds int32
	// Absent is true if the group is in the Cluster's spec, but has been deleted and not yet recreated.
	Absent bool
}

// Selects reports whether a selector matches a Machine. An empty or invalid one matches nothing.
func Selects(selector metav1.LabelSelector, m *v1.Machine) bool {
	matcher, err := metav1.LabelSelectorAsSelector(&selector)
	return err == nil && !matcher.Empty() && matcher.Matches(labels.Set(m.Labels))
}

// ControlPlaneSelector selects the Machines of a ControlPlane.
func ControlPlaneSelector(name string) metav1.LabelSelector {
	return metav1.LabelSelector{MatchLabels: map[string]string{v1.LabelControlPlane: name[:min(len(name), 63)]}}
}

// GroupOf returns a Machine's group, or false if nothing would replace it.
func (e Env) GroupOf(cluster *v1.Cluster, m *v1.Machine) (Group, bool) {
	for _, plane := range e.ControlPlanes.InCluster(cluster.Namespace, cluster.Name) {
		if selector := ControlPlaneSelector(plane.Name); plane.DeletionTimestamp == nil && Selects(selector, m) {
			return Group{Name: "control plane " + plane.Name, Selector: selector, MinAvailable: int(*plane.Spec.Replicas)}, true
		}
	}
	for _, pool := range e.MachineDeployments.InCluster(cluster.Namespace, cluster.Name) {
		if pool.DeletionTimestamp == nil && Selects(pool.Spec.Selector, m) {
			replicas := int(*pool.Spec.Replicas)
			_, unavailable := rollout.Limits(pool.Spec.Strategy, replicas)
			return Group{
				Name: "pool " + pool.Name, Selector: pool.Spec.Selector,
				MinAvailable: replicas - unavailable, MinReadySeconds: pool.Spec.Strategy.MinReadySeconds,
			}, true
		}
	}
	if name := groupInSpec(cluster, m); name != "" {
		return Group{Name: name, Absent: true}, true
	}
	for _, set := range e.MachineSets.InCluster(cluster.Namespace, cluster.Name) {
		if set.DeletionTimestamp == nil && Selects(set.Spec.Selector, m) {
			return Group{
				Name: "MachineSet " + set.Name, Selector: set.Spec.Selector,
				MinAvailable: int(*set.Spec.Replicas), MinReadySeconds: set.Spec.MinReadySeconds,
			}, true
		}
	}
	return Group{}, false
}

func groupInSpec(cluster *v1.Cluster, m *v1.Machine) string {
	plane, pool := m.Labels[v1.LabelControlPlane], m.Labels[v1.LabelPool]
	switch {
	case cluster.Spec.ControlPlane != nil && plane == v1.ControlPlaneName(cluster.Name), cluster.Spec.Etcd != nil && plane == v1.EtcdName(cluster.Name):
		return "control plane " + plane
	case slices.ContainsFunc(cluster.Spec.Pools, func(p v1.Pool) bool { return p.Name == pool }):
		return "pool " + v1.PoolName(cluster.Name, pool)
	}
	return ""
}

// Candidates is like View, for choosing which machines to delete. A machine that is restarting in place is not available.
func (e Env) Candidates(cluster *v1.Cluster, machines []*v1.Machine, minReadySeconds int32) []rollout.Machine {
	views, _ := e.View(machines, minReadySeconds)
	for i, view := range views {
		views[i].Available = view.Available && !MemberStatus(cluster, view.Name).Restarting
	}
	return views
}
