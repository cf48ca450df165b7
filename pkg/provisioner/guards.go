package provisioner

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"slipway.dev/slipway/internal/controllers/guards"
	"slipway.dev/slipway/internal/controllers/waits"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (s *pass) guardChange() guards.Change { return guards.Compare(&s.state.State, s.cluster) }

// lostSnapshots lists how the desired spec keeps fewer snapshots than the applied one.
func (s *pass) lostSnapshots() []v1.Action {
	if s.desired == nil || s.state.Applied == nil || s.state.Applied.Hash == s.desired.Hash {
		return nil
	}
	return guards.LostSnapshots(s.cluster.Name, s.state.Applied.Config.Snapshots.Snapshots, s.desired.Config.Snapshots.Snapshots)
}

// planHash stays the same through all the steps of one change. That of a spec which cannot be resolved covers its guards alone.
func (s *pass) planHash() string {
	parts := []string{strconv.Itoa(s.state.Approvals)}
	if s.desired != nil {
		spec := s.cluster.Spec
		topology := v1.ClusterSpec{ControlPlane: spec.ControlPlane, Etcd: spec.Etcd, Pools: spec.Pools}
		parts = []string{digest(nil, identifying(s.finalConfig())), s.desired.Endpoint, parts[0], digest(nil, topology)}
	}
	return digest(s.state.Salt, slices.Concat(parts, s.state.LiftedGuards, reasonsOf(s.guardChange().Lost())))
}

func reasonsOf(actions []v1.Action) (reasons []string) {
	for _, action := range actions {
		reasons = append(reasons, action.Reason)
	}
	return reasons
}

func (s *pass) approved() bool {
	return !s.guardChange().NeedsApproval() || s.cluster.Annotations[v1.AnnotationApprovedPlan] == s.planHash()
}

// obstacle says what a plan's actions wait for, or "". A lost guard waits for approval, and for no maintenance window.
func (s *pass) obstacle(actions []v1.Action) string {
	closed := ""
	if slices.ContainsFunc(actions, func(a v1.Action) bool { return a.Disruptive && a.Verb != v1.VerbUnguard }) {
		closed = guards.WindowWait(s.cluster.Spec.Maintenance, s.now)
	}
	if !disruptive(actions) || s.approved() {
		return closed
	}
	approve := fmt.Sprintf("`slipway approve %s %s -n %s`", s.cluster.Name, s.planHash(), s.cluster.Namespace)
	if closed == "" {
		return approve
	}
	return approve + ", and then " + closed
}

// carriedOut reports whether the spec is applied, and no machine is left to be replaced or removed for it.
func (s *pass) carriedOut(ctx context.Context) bool {
	return s.specApplied() && s.desired.Target == "" && len(s.topologyActions(ctx).later) == 0
}

// settleGuards brings the applied guards as near to the spec's as they may come, and reports them in the status.
func (s *pass) settleGuards(ctx context.Context) {
	state, change := s.state, s.guardChange()
	progress := guards.Progress{
		Approved: change.NeedsApproval() && state.Applied != nil && s.approved(),
		Applied:  change.Differs() && s.carriedOut(ctx),
	}
	applied := change.Settle(progress)
	if progress.Approved {
		state.Approved, state.LiftedGuards = true, append(state.LiftedGuards, reasonsOf(change.Lost())...)
	}
	state.Guards = &applied
	status := &s.cluster.Status
	status.AppliedGuards, status.AppliedMaintenance = nil, nil
	if state.Applied == nil {
		return
	}
	status.AppliedGuards = s.guardChange().Status()
	if applied.Approval == v1.ApprovalManual {
		status.AppliedMaintenance = applied.Maintenance
	}
}

// awaitUnprotection is all that is done for a Cluster that is protected and terminating all the same.
func (s *pass) awaitUnprotection(ctx context.Context) error {
	what := "spec.deletionProtection to be set to false"
	var approval *waits.Report
	defer func() {
		s.waits = append(s.waits, wait{reason: "DeletionProtection", what: what + "; until then nothing is destroyed", report: approval})
	}()
	if s.cluster.Status.AppliedGuards == nil {
		return nil
	}
	if err := s.load(ctx); err != nil || s.state == nil {
		return err
	}
	s.settleGuards(ctx)
	lost := s.guardChange().Lost()
	s.cluster.Status.Plan = nil
	switch held := s.obstacle(lost); {
	case s.cluster.Spec.DeletionProtection:
	case !s.cluster.Protected():
		s.again(0)
	case held != "":
		what, s.cluster.Status.Plan = held, &v1.Plan{Hash: s.planHash(), Held: held, Actions: lost}
		approval = new(waits.OfHold(s.cluster, s.cluster.Status.Plan, s.approved()))
	default:
		what = "spec.deletionProtection to be set to true, and then to false in an edit of its own"
	}
	if !s.state.Stored() {
		return nil
	}
	return s.save(ctx)
}
