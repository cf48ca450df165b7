package status

import (
	"cmp"
	"slices"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// summary holds the facts from which the phase and the conditions follow.
type summary struct {
	deleting, paused, failed bool
	// hasState is false if the state is missing, cannot be read, or is another cluster's.
	hasState bool
	// pending is true of a new cluster that lacks a prerequisite.
	pending bool
	// provisioned is true once a spec has been applied, and settled once the cluster has also been healthy with nothing to wait for.
	provisioned, settled bool
	// updated is true if the spec and the members are applied in full, and nothing is held.
	updated bool
	ready   bool
	// adopted is true of a cluster that its engine only watches.
	adopted bool

	// waiting is the message of the main wait, or "".
	waiting, waitReason string
	// problem is why the cluster is unhealthy, and warning what is amiss although it is healthy.
	problem, warning string
}

func (r Reporter) summary() summary {
	s, found := r.Scope, r.Found
	sum := summary{
		deleting:    s.Cluster.DeletionTimestamp != nil,
		paused:      found.Paused,
		failed:      s.Cluster.Status.Failure != nil,
		provisioned: conditions.True(s.Cluster.Status.Conditions, v1.ConditionProvisioned),
		adopted:     found.Spec.EngineInfo().Adopts,
		waitReason:  "NothingToWaitFor",
		warning:     r.Engine.Warning,
	}
	initialized := false
	if state := s.State; state != nil {
		initialized = state.Initialized
		sum.hasState = true
		sum.provisioned = state.Applied != nil
		sum.settled = state.Settled
		sum.ready = sum.provisioned && sum.settled && found.Health.Healthy()
		specDone := found.Spec.Reached(&state.State) && found.HeldPlan == nil
		sum.updated = specDone && state.Membership == engine.MembershipHash(&state.State, found.Engine.Members)
	}
	sum.pending = !sum.provisioned && !initialized && found.Outcome.LacksPrerequisite()
	if seen := found.Health.Observation; seen != nil {
		sum.problem = s.Redactor.Text(seen.Problem)
	}
	if found.Addons != nil && found.Addons.Problem != "" {
		sum.ready = false
		sum.problem = cmp.Or(sum.problem, found.Addons.Problem)
	}
	if all := found.Outcome.Waits; len(all) > 0 {
		// A conflict, a refused add-on, a chart that cannot be downloaded, or else the first wait is the cause, and most of the others are its effects.
		isCause := func(w scope.Wait) bool {
			return w.Reason == scope.ReasonConflict || w.Reason == addons.ReasonChart || w.Reason == scope.ReasonAddons && w.Report != nil
		}
		main := all[max(0, slices.IndexFunc(all, isCause))]
		sum.waiting = s.Redactor.Text("waiting for " + main.What)
		sum.waitReason = main.Reason
	} else if found.Paused {
		sum.waiting = "paused: nothing changes, and nothing is deleted, until that is lifted"
		sum.waitReason = "Paused"
	}
	return sum
}

func (s summary) phase() v1.ClusterPhase {
	switch {
	case s.deleting:
		return v1.ClusterDeleting
	case s.paused:
		return v1.ClusterPaused
	case s.failed:
		return v1.ClusterFailed
	case s.pending:
		return v1.ClusterPending
	case !s.provisioned, s.hasState && !s.settled && (s.waiting != "" || !s.adopted):
		return v1.ClusterProvisioning
	case !s.ready && (s.updated || !s.hasState):
		return v1.ClusterDegraded
	case !s.updated || s.waiting != "":
		return v1.ClusterUpdating
	}
	return v1.ClusterReady
}

// setConditions sets the phase, the message and the conditions that describe the cluster as a whole.
func setConditions(cluster *v1.Cluster, sum summary) {
	status := &cluster.Status
	set := func(kind string, holds bool, reason, message string) {
		conditions.Set(&status.Conditions, cluster.Generation, kind, holds, reason, message)
	}
	set(v1.ConditionWaiting, sum.waiting != "", sum.waitReason, sum.waiting)
	status.Phase = sum.phase()
	status.Message = sum.waiting
	if sum.deleting && !sum.paused && sum.waitReason != scope.ReasonDeletionProtection {
		set(v1.ConditionReady, false, "Deleting", sum.waiting)
	}
	if sum.deleting || sum.paused {
		return
	}

	reason, problem := string(status.Phase), cmp.Or(sum.problem, sum.waiting)
	if sum.failed {
		reason = status.Failure.Reason
		status.Message = status.Failure.Message
	}
	if status.Message == "" || status.Phase == v1.ClusterDegraded {
		status.Message = cmp.Or(problem, sum.warning)
	}
	// These conditions explain themselves only while they are false.
	expect := func(kind string, holds bool, reason, message string) {
		if holds {
			reason, message = kind, ""
		}
		set(kind, holds, reason, message)
	}
	expect(v1.ConditionProvisioned, sum.provisioned, reason, status.Message)
	expect(v1.ConditionUpdated, sum.updated, reason, status.Message)
	expect(v1.ConditionReady, sum.ready, string(status.Phase), cmp.Or(problem, status.Message))
	if sum.pending {
		set(v1.ConditionPending, true, sum.waitReason, sum.waiting)
	} else {
		set(v1.ConditionPending, false, "NotPending", "")
	}
}

// setProgress sets the two conditions by which kstatus, and so Flux, tells work in progress from failure and from success.
// A paused cluster is not compared with its spec, so it never counts as current.
func setProgress(cluster *v1.Cluster) {
	status := &cluster.Status
	failed := status.Phase == v1.ClusterFailed
	reason := string(status.Phase)
	if failed {
		reason = status.Failure.Reason
	}
	conditions.Raise(&status.Conditions, cluster.Generation, v1.ConditionStalled, failed, reason, status.Message)
	finished := failed || status.Phase == v1.ClusterReady || status.Phase == v1.ClusterDegraded
	conditions.Raise(&status.Conditions, cluster.Generation, v1.ConditionReconciling, !finished, reason, status.Message)
}
