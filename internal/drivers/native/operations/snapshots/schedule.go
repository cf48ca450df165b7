package snapshots

import (
	"context"
	"fmt"
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/node/agentapi"
)

// overdueAfter is how long after its time a scheduled snapshot is left to the agents.
const overdueAfter = 10 * time.Minute

// CatchUp starts a scheduled snapshot that is overdue. A new machine starts its interval anew, so replacements could
// otherwise postpone the first snapshot for ever. It also gives a cluster that never had a schedule its first one at once.
func (s Store) CatchUp(ctx context.Context) (out model.Outcome) {
	c, r := s.Cluster, s.replicas()
	last := c.State.ScheduleFrom
	for _, n := range r.members {
		if newest := snapshot.NewestScheduled(r.heldBy(n)); newest.TakenAt.After(last) {
			last = newest.TakenAt
		}
	}
	if due, err := r.policy.Next(last); err != nil || c.Now.Sub(due) < overdueAfter {
		return out
	}
	// Until it has its current node config, an agent of an earlier release would upload the snapshot without encryption.
	taker := r.keepers.First(func(n *model.Node) bool { return n.Synced && n.EtcdUp() && hasRoom(n) })
	if taker == nil {
		return out
	}
	ctx, cancel := context.WithTimeout(ctx, agents.Timeout)
	defer cancel()
	// The agent finishes it on its own.
	request := agentapi.SnapshotRequest{Name: snapshot.NewName(c.Request.Cluster.Name, c.Now), Trigger: snapshot.Scheduled}
	if _, err := taker.Conn.Snapshot(ctx, request); err != nil {
		out.Warn("SnapshotFailed", fmt.Sprintf("the overdue scheduled snapshot has failed on machine %s: %v", taker.Name, err))
		return out
	}
	c.State.ScheduleFrom = c.Now
	return out
}
