package upgrade

import (
	"context"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/operations/snapshots"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// DecideSafeguard names the snapshot that is to be taken before a pin changes etcd's binary. An upgrade takes its own.
func DecideSafeguard(c *model.Cluster) {
	s := c.State
	due := c.Nodes.Some(func(n *model.Node) bool { return n.Staying() && c.Repins(n, nodeconfig.Etcd) })
	switch {
	case !due || c.Request.Fallback || s.Upgrade != nil || s.Restore != nil || s.Version == "":
		s.Safeguard = nil
	case s.Safeguard == nil:
		s.Safeguard = &model.Safeguard{Snapshot: snapshot.NewName(c.Request.Cluster.Name+"-before-etcd", c.Now)}
	}
}

// PlanSafeguard lists that snapshot, if it has yet to be taken.
func PlanSafeguard(c *model.Cluster) (out model.Outcome) {
	if guard := c.State.Safeguard; guard != nil && !guard.Taken {
		const reason = "another build of etcd is about to run on its data"
		out.Actions = []v1.Action{{Verb: v1.VerbSnapshot, Target: "cluster/" + c.Request.Cluster.Name, Reason: reason}}
	}
	return out
}

// TakeSafeguard ends the step until that snapshot has been taken. It does not wait for an etcd without a quorum, which the new build may fix.
func TakeSafeguard(ctx context.Context, c *model.Cluster, store snapshots.Store) (out model.Outcome, err error) {
	guard := c.State.Safeguard
	if guard == nil || guard.Taken || c.Request.Hold != "" || !c.Nodes.WithRole(v1.RoleEtcd).Some((*model.Node).Disrupts) {
		return out, nil
	}
	if c.Etcd == nil {
		// A member is healthy only with a quorum, so then it is the question that has gone unanswered.
		if c.Nodes.Some(func(n *model.Node) bool { return n.Process(nodeconfig.Etcd).Healthy }) {
			out.Wait("etcd to answer")
			out.EndStep = true
		}
		return out, nil
	}
	progress, err := store.Take(ctx, guard.Snapshot, snapshot.Upgrade)
	guard.Taken = progress.Done() && err == nil
	if !guard.Taken {
		out.Wait(progress.WaitingFor)
		out.EndStep = true
	}
	return out, err
}
