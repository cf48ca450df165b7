// Package engine makes the provisioner's calls to a cluster's engine driver, and records their results in the cluster's state.
// A reconcile makes at most one call that changes nodes, apart from resuming a node that is in maintenance.
package engine

import (
	"time"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Goal decides which spec the engine is given. Its methods are pure.
type Goal struct {
	State *store.State
	// Desired is nil if the spec cannot be resolved.
	Desired *store.Spec
	// Held is true while a gate holds the engine's work for the desired spec.
	Held bool
	// ClosedWindow names the next maintenance window while none is open.
	ClosedWindow string
	Now          time.Time
}

// Due returns the spec that the cluster is to be taken to now, or nil.
// Work that has begun is finished while a newer spec is held or cannot be resolved, since undoing it would be disruptive too.
func (g Goal) Due() *store.Spec {
	unavailable := g.Held || g.Desired == nil
	switch {
	case unavailable && g.State.Applied != nil && g.State.Failure == nil:
		return g.State.Attempt
	case unavailable, g.State.IsApplied(g.Desired), g.State.Failure.Blocks(g.Desired.Hash, g.Now):
		return nil
	}
	return g.Desired
}

// Unstarted reports whether the desired spec is due and nothing has been done for it yet.
// Gates hold only such a spec: neither one that has begun, nor the rollback to the last that was applied in full.
func (g Goal) Unstarted() bool {
	isDesired := func(spec *store.Spec) bool { return spec != nil && spec.Hash == g.Desired.Hash }
	if g.Desired == nil || addons.IsRollback(g.State, g.Desired) {
		return false
	}
	return !isDesired(g.State.Attempt) && !isDesired(g.State.Applied) && g.Due() != nil
}

// underWay is true while the attempt is being worked on, also when that is another try after a failure.
func (g Goal) underWay() bool {
	attempt, due := g.State.Attempt, g.Due()
	return attempt != nil && (g.State.Failure == nil || due != nil && due.Hash == attempt.Hash)
}

// Busy reports whether the engine has an operation to finish or a spec to apply, in a cluster that exists.
func (g Goal) Busy() bool { return g.State.Applied != nil && (g.State.Busy != "" || g.Due() != nil) }

// UpgradingWorkers reports whether an upgrade that is under way has reached the workers.
func (g Goal) UpgradingWorkers() bool {
	state := g.State
	if state.Applied == nil || !g.underWay() {
		return false
	}
	return state.NodeVersion == state.Attempt.Config.Version && state.NodeVersion != state.Applied.Config.Version
}

// usable returns the desired spec, or nil if that is held, has failed or cannot be resolved.
func (g Goal) usable() *store.Spec {
	if g.Desired == nil || g.Held {
		return nil
	}
	if failure := g.State.Failure; failure != nil && failure.Hash == g.Desired.Hash {
		return nil
	}
	return g.Desired
}

// call is what a reconcile does with the engine when no Operation has its turn.
type call string

const (
	callNothing call = "nothing"
	// callFirstApply applies the first spec, once its prerequisites and machines are there.
	callFirstApply call = "first apply"
	callApply      call = "apply"
	// callMembers takes a step towards the members alone. It goes on while a newer spec has failed or cannot be resolved.
	callMembers  call = "members"
	callMaintain call = "maintain"
	// callForgetLeavers lets machines leave a cluster that holds no data yet, for which the engine is not needed.
	callForgetLeavers call = "forget leavers"
)

// nextCall chooses the call and the spec that it is made with. membership is the hash of the current members.
func (g Goal) nextCall(membership string, machines drivers.MachineUse) (call, *store.Spec) {
	state := g.State
	switch running, due := state.Running(), g.Due(); {
	case running == nil && due != nil:
		return callFirstApply, due
	case running == nil:
		return callForgetLeavers, nil
	case state.Busy != "":
		return callMembers, running
	case due != nil:
		return callApply, due
	case membership != state.Membership:
		return callMembers, running
	// A provider's cluster is in use, with credentials that expire, even if some of its first spec has failed.
	case state.Applied != nil, state.Access != nil && machines == drivers.MachinesNone:
		return callMaintain, running
	}
	return callNothing, nil
}

// ClearFailures ends every backoff, and reports whether there was any. desired may be nil.
func ClearFailures(state *store.State, desired *store.Spec) (cleared bool) {
	// A spec that has failed and was then given up must not come back.
	if state.Failure != nil && desired != nil && state.Failure.Hash == desired.Hash {
		state.Failure = nil
		cleared = true
		if state.Addons != nil {
			state.Addons.RolledBack, state.Addons.Resumed = "", false
		}
	}
	cleared = cleared || state.MembershipFailure != nil || state.OperationFailure != nil
	state.MembershipFailure = nil
	state.OperationFailure = nil
	cleared = addons.ClearFailures(state) || cleared
	for name, member := range state.Members {
		cleared = cleared || member.Failure != nil
		member.Failure = nil
		state.Members[name] = member
	}
	return cleared
}
