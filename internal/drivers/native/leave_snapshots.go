package native

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// rescueTime is how long a dead member whose agent still answers stays for a copy that is in progress, if it has the only one.
const rescueTime = 2 * time.Minute

// handOverSnapshots copies the snapshots of the etcd machines that are being deleted to those that stay, and sets the snapshotWait of each.
func (c *cluster) handOverSnapshots(ctx context.Context) {
	r := c.replicas()
	for _, n := range r.members {
		n.OnlyCopy = r.onlyOn(n)
	}
	leavers := c.where(func(n *node) bool { return n.has(v1.RoleEtcd) && n.member.Leaving && !n.lost() })
	if len(leavers) == 0 {
		return
	}
	missing := r.missingOnMachines()
	r.start(ctx, missing)
	for _, n := range leavers {
		own := r.status(copiesWhere(missing, func(m missingCopy) bool { return slices.Contains(m.holders, n) }))
		n.HandOverSince = cmp.Or(n.HandOverSince, c.now)
		switch {
		case own.inProgress == "" && n.OnlyCopy == "":
		case c.works(ctx, n):
			n.snapshotWait = own.inProgress
			if n.snapshotWait == "" {
				n.snapshotWait = c.report(handOverObstacle(c.request.Cluster, n, r.status(missing).failure))
			}
		case n.OnlyCopy != "" && c.now.Sub(n.HandOverSince) < rescueTime:
			n.snapshotWait = own.inProgress
		}
	}
}

// works tells a machine whose snapshots are worth waiting for from a dead one, whose repair comes first.
func (c *cluster) works(ctx context.Context, n *node) bool {
	if n.status != nil {
		// A restore needs no etcd, and so is not delayed by a member that stays for its snapshots.
		return n.etcdUp() || c.state.Restore != nil && c.state.Restore.Stage == gathering
	}
	client, err := c.workload()
	if err != nil {
		return false
	}
	registered, _ := client.Node(ctx, n.Name)
	return registered != nil && workload.Ready(registered)
}

// handOverObstacle says why a machine still has the only copy of a snapshot, and what ends the wait.
func handOverObstacle(cluster drivers.Ref, n *node, failure error) obstacle {
	cause := "no other etcd machine can take it yet"
	command := remedy.Command(cluster.Namespace, "snapshot", "delete", cluster.Name, n.OnlyCopy)
	switch {
	case n.status == nil:
		cause = "its agent does not answer"
		command = remedy.Command(cluster.Namespace, "delete", "machine", n.Name, "--abandon")
	case failure != nil:
		cause = failure.Error()
	}
	what := fmt.Sprintf("the only copy of the snapshot %s to be handed over, but %s; fix that, or give up the snapshot with `%s`", n.OnlyCopy, cause, command)
	return obstacle{what, v1.Wait{
		Reason:  reasonOnlySnapshotCopy,
		Machine: n.Name,
		Message: fmt.Sprintf("machine %s is being deleted and has the only copy of the snapshot %s, but %s", n.Name, n.OnlyCopy, cause),
		Remedy:  "Fix that, or give up the snapshot.",
		Command: command,
	}}
}
