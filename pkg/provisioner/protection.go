package provisioner

import (
	"context"

	"slipway.dev/slipway/internal/controllers/waits"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/gates"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// awaitUnprotection is all that is done for a Cluster that is being deleted although it is protected.
// It follows edits of the guards, by the rules that hold for any Cluster.
func awaitUnprotection(ctx context.Context, s *scope.Scope) (out scope.Outcome, err error) {
	cluster := s.Cluster
	wait := scope.Wait{Reason: scope.ReasonDeletionProtection, What: "spec.deletionProtection to be set to false"}
	if cluster.Status.AppliedGuards != nil {
		out, err = s.LoadState(ctx)
	}
	if s.State != nil {
		change := gates.Change{Cluster: cluster, State: &s.State.State}
		change.RecordGuards(func() bool { return false })
		lost, judged := change.Guards().Lost(), change.Input(s.Now)
		cluster.Status.Plan = nil
		switch held := gates.Hold(judged, lost); {
		case cluster.Spec.DeletionProtection:
		case !cluster.Protected():
			out.Requeue(0)
		case held != "":
			cluster.Status.Plan = &v1.Plan{Hash: judged.PlanHash, Held: held, Actions: lost}
			wait.What = held
			wait.Report = new(waits.OfHold(cluster, cluster.Status.Plan, judged.Approved))
		default:
			wait.What = "spec.deletionProtection to be set to true, and then to false in an edit of its own"
		}
		if s.State.Stored() {
			err = s.SaveState(ctx)
		}
	}
	wait.What += "; until then nothing is destroyed"
	out.Waits = append(out.Waits, wait)
	return out, err
}
