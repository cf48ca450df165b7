package gates

import (
	"slices"
	"strconv"
	"time"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/controllers/guards"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// Change is the way from a cluster's stored state to its effective spec, as far as approvals and guards go.
type Change struct {
	Cluster *v1.Cluster
	State   *store.State
	// Spec may be the zero value, for a change of the guards alone.
	Spec effective.Spec
}

// Guards compares the applied guards with the spec's.
func (c Change) Guards() guards.Change { return guards.Compare(c.State, c.Cluster) }

// Input returns what the gates judge this change by.
// The windows are the spec's, since applied windows that it removes end with the approval, which is the earlier gate.
func (c Change) Input(now time.Time) Input {
	return Input{
		Namespace:   c.Cluster.Namespace,
		Name:        c.Cluster.Name,
		PlanHash:    c.planHash(),
		Approved:    c.Approved(),
		Maintenance: c.Cluster.Spec.Maintenance,
		Now:         now,
	}
}

// Approved reports whether the change has been approved, or needs no approval.
func (c Change) Approved() bool {
	return !c.Guards().NeedsApproval() || c.Cluster.Annotations[v1.AnnotationApprovedPlan] == c.planHash()
}

// planHash stays the same through all the steps of one change. For a spec that cannot be resolved, it covers only the guards.
func (c Change) planHash() string {
	approvals := strconv.Itoa(c.State.Approvals)
	covered := []string{approvals}
	if desired, declared := c.Spec.Desired, c.Spec.Declared; desired != nil {
		config := desired.Config
		config.Addons = addons.Identity(config.Addons)
		config.Version = desired.FinalVersion()
		topology := v1.ClusterSpec{ControlPlane: declared.ControlPlane, Etcd: declared.Etcd, Pools: declared.Pools}
		covered = []string{scope.Digest(nil, config), desired.Endpoint, approvals, scope.Digest(nil, topology)}
		if len(desired.AddonOptions) > 0 {
			covered = append(covered, scope.Digest(nil, desired.AddonOptions))
		}
	}
	return scope.Digest(c.State.Salt, slices.Concat(covered, c.State.LiftedGuards, reasonsOf(c.Guards().Lost())))
}

func reasonsOf(actions []v1.Action) (reasons []string) {
	for _, action := range actions {
		reasons = append(reasons, action.Reason)
	}
	return reasons
}

// LostSnapshots lists how the desired spec keeps fewer snapshots than the applied one.
func (c Change) LostSnapshots() []v1.Action {
	applied, desired := c.State.Applied, c.Spec.Desired
	if desired == nil || applied == nil || applied.Hash == desired.Hash {
		return nil
	}
	return guards.LostSnapshots(c.Cluster.Name, applied.Config.Snapshots.Snapshots, desired.Config.Snapshots.Snapshots)
}

// RecordGuards brings the applied guards as close to the spec's as the rules allow, in the state and in the status.
// carriedOut reports whether the spec is applied, with no machine left to be replaced or removed for it.
func (c Change) RecordGuards(carriedOut func() bool) {
	state, change := c.State, c.Guards()
	progress := guards.Progress{
		Approved: change.NeedsApproval() && state.Applied != nil && c.Approved(),
		Applied:  change.Differs() && carriedOut(),
	}
	applied := change.Settle(progress)
	if progress.Approved {
		state.Approved = true
		state.LiftedGuards = append(state.LiftedGuards, reasonsOf(change.Lost())...)
	}
	state.Guards = &applied

	status := &c.Cluster.Status
	status.AppliedGuards = nil
	status.AppliedMaintenance = nil
	if state.Applied == nil {
		return
	}
	status.AppliedGuards = c.Guards().Status()
	if applied.Approval == v1.ApprovalManual {
		status.AppliedMaintenance = applied.Maintenance
	}
}

// ExpireApproval ends an approval once its plan has been carried out, so that no approval serves twice.
func (c Change) ExpireApproval(carriedOut func() bool) {
	if state := c.State; state.Approved && carriedOut() {
		state.Approvals++
		state.Approved = false
		state.LiftedGuards = nil
	}
}
