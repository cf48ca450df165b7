package restore

import (
	"cmp"
	"context"
	"fmt"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/operations/snapshots"
	"slipway.dev/slipway/internal/node/agentapi"
)

// backupAttempts is how often the snapshot before a restore is attempted, unless there are more members to try.
const backupAttempts = 3

// backUp waits until the data that the restore replaces is in a snapshot, or etcd has turned out unable to give one.
// reserved is the disk space that the seed must keep.
func backUp(ctx context.Context, c *model.Cluster, seed *model.Node, reserved uint64) (out model.Outcome) {
	backup := c.State.Restore.Before
	if backup == nil || backup.Settled {
		return out
	}
	members := snapshots.Members(c)
	if holder := members.First(func(n *model.Node) bool { return n.HasSnapshot(backup.Name) }); holder != nil {
		backup.Settled, backup.Complete = true, holder.EtcdUp()
		out.Event("SnapshotTaken", fmt.Sprintf("the data from before the restore is in the snapshot %s", backup.Name))
		return out
	}
	candidates, obstacle := backupSources(members, seed, reserved)
	if len(candidates) == 0 || backup.Failures >= max(backupAttempts, len(candidates)) {
		backup.Settled = true
		if members.Some(func(n *model.Node) bool { return n.Status.HasEtcdData }) {
			out.Warn("SnapshotSkipped", skippedMessage(members, cmp.Or(backup.Problem, obstacle)))
		}
		return out
	}
	taker := candidates[backup.Failures%len(candidates)]
	if _, err := snapshots.TakeOn(ctx, taker, backup.Name, snapshot.Restore); err != nil {
		backup.Failures++
		backup.Problem = err.Error()
	}
	out.Wait(taker.Name + " to take the snapshot " + backup.Name)
	return out
}

// backupSources returns the members that can give a snapshot, those with a quorum first, and else why there is none.
func backupSources(members model.Nodes, seed *model.Node, reserved uint64) (sources model.Nodes, obstacle string) {
	var cutOff model.Nodes
	obstacle = "no etcd member answers"
	for _, n := range members.Where(isVoter) {
		// The database is on the disk twice while a snapshot is written.
		needed := 2 * uint64(n.Etcd.DatabaseBytes)
		if n == seed {
			needed += reserved
		}
		switch {
		case n.Status.FreeBytes <= needed:
			obstacle = fmt.Sprintf("machine %s has no room for it", n.Name)
		case n.Etcd.Healthy:
			sources = append(sources, n)
		default:
			cutOff = append(cutOff, n)
		}
	}
	return append(sources, cutOff...), obstacle
}

func skippedMessage(members model.Nodes, cause string) string {
	message := fmt.Sprintf("the restore goes on without a snapshot of the present data, because %s; "+
		"that data stays in %s/before-restore-* on the etcd machines", cause, agentapi.EtcdDir)
	if members.Some(func(n *model.Node) bool { return !n.Status.EncryptsSnapshots }) {
		message += "; their agents are of an earlier release and delete it in the next restore, so copy it or refresh the cluster first"
	}
	return message
}
