package snapshots

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// rescueTime is how long a dead member whose agent still answers stays for a copy that is in progress, if it has the only one.
const rescueTime = 2 * time.Minute

// HandOver copies the snapshots of the etcd machines that are being deleted to those that stay, and sets the SnapshotWait of each.
func (s Store) HandOver(ctx context.Context, api model.API) (out model.Outcome) {
	c, r := s.Cluster, s.replicas()
	for _, n := range r.members {
		n.OnlyCopy = r.onlyOn(n)
	}
	leavers := c.Nodes.Present(v1.RoleEtcd).Where(func(n *model.Node) bool { return n.Member.Leaving })
	if len(leavers) == 0 {
		return out
	}
	missing := r.missingOnMachines()
	r.start(ctx, missing)
	for _, n := range leavers {
		own := r.status(copiesWhere(missing, func(m missingCopy) bool { return slices.Contains(m.holders, n) }))
		n.HandOverSince = cmp.Or(n.HandOverSince, c.Now)
		switch {
		case own.inProgress == "" && n.OnlyCopy == "":
		case worthWaitingFor(ctx, c, api, n):
			n.SnapshotWait = own.inProgress
			if n.SnapshotWait == "" {
				n.SnapshotWait = out.Report(onlyCopyObstacle(c, n, r.status(missing).failure))
			}
		case n.OnlyCopy != "" && c.Now.Sub(n.HandOverSince) < rescueTime:
			n.SnapshotWait = own.inProgress
		}
	}
	return out
}

// worthWaitingFor tells a working machine from a dead one, whose repair comes before its snapshots.
func worthWaitingFor(ctx context.Context, c *model.Cluster, api model.API, n *model.Node) bool {
	if n.Status != nil {
		// A restore needs no etcd, and so is not delayed by a member that stays for its snapshots.
		return n.EtcdUp() || c.State.Restore != nil && c.State.Restore.Stage == model.RestoreGathering
	}
	registered, _ := api.Node(ctx, n.Name)
	return model.NodeReady(registered)
}

// onlyCopyObstacle says why a machine still has the only copy of a snapshot, and what ends the wait.
func onlyCopyObstacle(c *model.Cluster, n *model.Node, failure error) model.Obstacle {
	cause := "no other etcd machine can take it yet"
	command := c.Command("snapshot", "delete", c.Request.Cluster.Name, n.OnlyCopy)
	switch {
	case n.Status == nil:
		cause = "its agent does not answer"
		command = remedy.DeleteMachine(c.Request.Cluster.Namespace, n.Name, "--abandon")
	case failure != nil:
		cause = failure.Error()
	}
	what := fmt.Sprintf("the only copy of the snapshot %s to be handed over, but %s; fix that, or give up the snapshot with `%s`",
		n.OnlyCopy, cause, command)
	return model.Obstacle{What: what, Wait: v1.Wait{
		Reason:  "OnlySnapshotCopy",
		Machine: n.Name,
		Message: fmt.Sprintf("machine %s is being deleted and has the only copy of the snapshot %s, but %s", n.Name, n.OnlyCopy, cause),
		Remedy:  "Fix that, or give up the snapshot.",
		Command: command,
	}}
}
