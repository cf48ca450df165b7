package native

import (
	"context"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

// overdueAfter is how long after its time a scheduled snapshot is left to the agents.
const overdueAfter = 10 * time.Minute

// catchUpSchedule starts a scheduled snapshot that is overdue. A new machine starts its interval anew, so replacements could
// otherwise postpone the first snapshot for ever. It also gives a cluster that never had a schedule its first one at once.
func (c *cluster) catchUpSchedule(ctx context.Context) {
	r, last := c.replicas(), c.state.ScheduleFrom
	for _, n := range r.members {
		if newest := snapshot.NewestScheduled(r.heldBy(n)); newest.TakenAt.After(last) {
			last = newest.TakenAt
		}
	}
	due, err := r.policy.Next(last)
	if err != nil || c.now.Sub(due) < overdueAfter {
		return
	}
	// Until it has its present node config, an agent of an earlier release would upload the snapshot without encryption.
	i := slices.IndexFunc(r.keepers, func(n *node) bool { return n.Synced && n.etcd != nil && n.etcd.Healthy && n.hasRoomForSnapshot() })
	if i < 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	taker, name := r.keepers[i], snapshot.NewName(c.request.Cluster.Name, c.now)
	// The agent finishes it on its own.
	if _, err := taker.agent.Snapshot(ctx, agentapi.SnapshotRequest{Name: name, Trigger: snapshot.Scheduled}); err != nil {
		message := fmt.Sprintf("the overdue scheduled snapshot has failed on machine %s: %v", taker.Name, err)
		c.told.Events = append(c.told.Events, drivers.Event{Reason: "SnapshotFailed", Message: message, Warning: true})
		return
	}
	c.state.ScheduleFrom = c.now
}
