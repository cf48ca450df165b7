package provisioner

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/validation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/settings"
	"slipway.dev/slipway/pkg/store"
)

// reasonSpecAtRisk is the warning on a cluster whose applied spec breaks a rule that is newer than it, or may not work with its network plugin.
const reasonSpecAtRisk = "SpecAtRisk"

// validateSpec separates the problems that refuse a spec from those that the cluster has been running with.
// A stricter rule in a newer Slipway therefore fails no cluster, and blocks no edit that leaves the problem as it is.
func validateSpec(cluster *v1.Cluster, state *store.State, registry *drivers.Registry, defaultRegistry string) (refused, tolerated field.ErrorList) {
	invalid := validation.Cluster(cluster, registry)
	infeasible := validation.Feasibility(&cluster.Spec, defaultRegistry)
	all := slices.Concat(invalid, infeasible)
	switch hasRun := state.Initialized || policy.Initialized(cluster); {
	case len(all) == 0 || !hasRun:
		return all, nil
	case state.Written == nil:
		// The cluster is being restored without its state, from the spec that it had.
		return invalid, infeasible
	}
	applied := &v1.Cluster{ObjectMeta: cluster.ObjectMeta, Spec: *state.Written}
	applied.Spec.Version = pinned(state).Config.Version
	known := slices.Concat(validation.Cluster(applied, registry), validation.Feasibility(&applied.Spec, defaultRegistry))
	return validation.Ratchet(all, known)
}

// specProblems is validateSpec for the Cluster of this reconcile, whose risks are tolerated too.
func (s *pass) specProblems() (refused, tolerated field.ErrorList) {
	locked := pinned(&s.state.State)
	defaultRegistry := locked.DefaultRegistry
	if locked.Hash == "" {
		defaultRegistry = settings.SystemDefaultRegistry.Get(s.runtime.Setting)
	}
	refused, tolerated = validateSpec(s.cluster, &s.state.State, s.drivers, defaultRegistry)
	return refused, append(tolerated, validation.Risks(&s.cluster.Spec)...)
}

// toleratedWaits warns of the problems that do not refuse the spec.
func toleratedWaits(tolerated field.ErrorList) []v1.Wait {
	if len(tolerated) == 0 {
		return nil
	}
	return []v1.Wait{{
		Reason:  reasonSpecAtRisk,
		Message: "the spec is accepted, but may cause failures later: " + validation.Text(tolerated),
		Remedy:  "Correct the spec when you can. Slipway keeps managing the cluster meanwhile.",
	}}
}

// refuseGrowth refuses a proposed change that needs more node ranges than before, and more than the cluster has.
func refuseGrowth(spec *v1.ClusterSpec, before, after []validation.NodeGroup) error {
	refused, _ := validation.Ratchet(validation.PodRanges(spec, after), validation.PodRanges(spec, before))
	if len(refused) == 0 {
		return nil
	}
	return drivers.InvalidConfig(validation.Error{Problems: refused})
}

// refuseClusterGrowth also counts the machines that are not in the Cluster's spec, which validating the spec alone cannot.
func (s *pass) refuseClusterGrowth() error {
	others := s.nodeGroups(s.generated)
	stored, exists := s.runtime.Clusters.Get(s.cluster.Namespace, s.cluster.Name)
	if !exists || len(others) == 0 {
		return nil
	}
	before := append(validation.NodeGroups(&stored.Spec), others...)
	after := append(validation.NodeGroups(&s.cluster.Spec), others...)
	return refuseGrowth(&s.cluster.Spec, before, after)
}

// refusePartGrowth checks a proposed MachineDeployment or ControlPlane against the pod ranges of its cluster.
func (s *pass) refusePartGrowth(part metav1.Object) error {
	before := s.nodeGroups(func(metav1.Object) bool { return false })
	others := s.nodeGroups(func(other metav1.Object) bool { return other.GetUID() == part.GetUID() })
	return refuseGrowth(&s.cluster.Spec, before, append(others, validation.NodeGroupOf(part)))
}

// nodeGroups lists the cluster's pools, control planes and standalone Machines, but for those that are left out.
func (s *pass) nodeGroups(leftOut func(metav1.Object) bool) (groups []validation.NodeGroup) {
	add := func(part metav1.Object) {
		if part.GetDeletionTimestamp() == nil && !leftOut(part) {
			groups = append(groups, validation.NodeGroupOf(part))
		}
	}
	namespace, name := s.cluster.Namespace, s.cluster.Name
	for _, pool := range s.runtime.MachineDeployments.InCluster(namespace, name) {
		add(pool)
	}
	for _, plane := range s.runtime.ControlPlanes.InCluster(namespace, name) {
		add(plane)
	}
	for _, m := range s.runtime.Machines.InCluster(namespace, name) {
		if owner := metav1.GetControllerOf(m); owner == nil || owner.Kind == "Cluster" {
			add(m)
		}
	}
	return groups
}
