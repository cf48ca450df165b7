package effective

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/validation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// validate returns the problems that refuse a spec, and those that are only warnings.
// It reads the raw spec, because problems name the fields that the author wrote, and only a valid spec is resolved.
func validate(cluster *v1.Cluster, state *store.State, registry *drivers.Registry, defaultRegistry string) (refused, tolerated field.ErrorList) {
	refused, tolerated = ratchet(cluster, state, registry, defaultRegistry)
	var running *store.Spec
	if locked := state.Locked(); locked.Hash != "" || state.Initialized || policy.Initialized(cluster) {
		running = &locked
	}
	unsupported, ignored := validation.Features(&cluster.Spec, registry, running)
	return append(refused, unsupported...), slices.Concat(tolerated, ignored, validation.Risks(&cluster.Spec))
}

// ratchet separates a spec's new problems from those that the cluster has been running with.
// A stricter rule in a newer Slipway therefore fails no cluster, and blocks no edit that leaves the problem as it is.
func ratchet(cluster *v1.Cluster, state *store.State, registry *drivers.Registry, defaultRegistry string) (refused, tolerated field.ErrorList) {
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
	applied.Spec.Version = state.Locked().Config.Version
	known := slices.Concat(validation.Cluster(applied, registry), validation.Feasibility(&applied.Spec, defaultRegistry))
	return validation.Ratchet(all, known)
}

// riskWarnings warns of an applied spec that breaks a rule which is newer than it, or that may not work with its network plugin.
func riskWarnings(tolerated field.ErrorList) []v1.Wait {
	if len(tolerated) == 0 {
		return nil
	}
	return []v1.Wait{{
		Reason:  "SpecAtRisk",
		Message: "the spec is accepted, but may cause failures later: " + validation.Text(tolerated),
		Remedy:  "Correct the spec when you can. Slipway keeps managing the cluster meanwhile.",
	}}
}
