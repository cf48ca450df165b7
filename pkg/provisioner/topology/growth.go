package topology

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/validation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// CheckClusterGrowth checks a proposed Cluster against its pod ranges.
// It also counts the machines that are not in the Cluster's spec, which validating the spec alone cannot.
func CheckClusterGrowth(s *scope.Scope, spec *v1.ClusterSpec) error {
	others := nodeGroups(s, func(group metav1.Object) bool { return generated(s.Cluster, group) })
	stored, exists := s.Runtime.Clusters.Get(s.Cluster.Namespace, s.Cluster.Name)
	if !exists || len(others) == 0 {
		return nil
	}
	before := append(validation.NodeGroups(&stored.Spec), others...)
	after := append(validation.NodeGroups(spec), others...)
	return checkGrowth(spec, before, after)
}

// CheckGroupGrowth checks a proposed MachineDeployment or ControlPlane against the pod ranges of its cluster.
func CheckGroupGrowth(s *scope.Scope, proposed metav1.Object) error {
	before := nodeGroups(s, func(metav1.Object) bool { return false })
	others := nodeGroups(s, func(group metav1.Object) bool { return group.GetUID() == proposed.GetUID() })
	return checkGrowth(&s.Cluster.Spec, before, append(others, validation.NodeGroupOf(proposed)))
}

// checkGrowth refuses a change that needs more node ranges than before, and more than the cluster has.
func checkGrowth(spec *v1.ClusterSpec, before, after []validation.NodeGroup) error {
	refused, _ := validation.Ratchet(validation.PodRanges(spec, after), validation.PodRanges(spec, before))
	if len(refused) == 0 {
		return nil
	}
	return drivers.InvalidConfig(validation.Error{Problems: refused})
}

// nodeGroups lists the cluster's pools, control planes and standalone Machines, except for those that are left out.
func nodeGroups(s *scope.Scope, leftOut func(metav1.Object) bool) (groups []validation.NodeGroup) {
	add := func(object metav1.Object) {
		if object.GetDeletionTimestamp() == nil && !leftOut(object) {
			groups = append(groups, validation.NodeGroupOf(object))
		}
	}
	for _, pool := range s.Pools() {
		add(pool)
	}
	for _, plane := range s.ControlPlanes() {
		add(plane)
	}
	for _, m := range s.Runtime.Machines.InCluster(s.Cluster.Namespace, s.Cluster.Name) {
		if owner := metav1.GetControllerOf(m); owner == nil || owner.Kind == "Cluster" {
			add(m)
		}
	}
	return groups
}
