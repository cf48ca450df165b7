package native

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// snapshotAttempts is how often the snapshot before a restore is attempted, unless there are more members to try.
const snapshotAttempts = 3

// restoreSnapshot is the snapshot of the data that a restore replaces.
type restoreSnapshot struct {
	Name string `json:"name"`
	// Failures counts the attempts that have failed, and Problem is why the last one did.
	Failures int    `json:"failures,omitempty"`
	Problem  string `json:"problem,omitempty"`
	// Settled is true once it has been taken or given up. Complete is true if it came from a member with a quorum.
	Settled  bool `json:"settled,omitempty"`
	Complete bool `json:"complete,omitempty"`
}

// take reports whether the restore may go on, which it also does if etcd cannot give a snapshot. reserved is the room that the seed must keep.
func (s *restoreSnapshot) take(ctx context.Context, c *cluster, seed *node, reserved uint64) (settled bool) {
	if s == nil || s.Settled {
		return true
	}
	members := c.replicas().members
	if i := slices.IndexFunc(members, func(n *node) bool { return n.hasSnapshot(s.Name) }); i >= 0 {
		s.Settled, s.Complete = true, members[i].etcd != nil && members[i].etcd.Healthy
		message := fmt.Sprintf("the data from before the restore is in the snapshot %s", s.Name)
		c.told.Events = append(c.told.Events, drivers.Event{Reason: "SnapshotTaken", Message: message})
		return true
	}
	candidates, obstacle := snapshotSources(members, seed, reserved)
	if len(candidates) == 0 || s.Failures >= max(snapshotAttempts, len(candidates)) {
		s.Settled = true
		if slices.ContainsFunc(members, func(n *node) bool { return n.status.HasEtcdData }) {
			c.told.Events = append(c.told.Events, skippedSnapshot(members, cmp.Or(s.Problem, obstacle)))
		}
		return true
	}
	taker := candidates[s.Failures%len(candidates)]
	if _, err := takeSnapshot(ctx, taker, s.Name, snapshot.Restore); err != nil {
		s.Failures, s.Problem = s.Failures+1, err.Error()
	}
	c.wait(taker.Name + " to take the snapshot " + s.Name)
	return false
}

// snapshotSources returns the members that can give a snapshot, those with a quorum first, and else why there is none.
func snapshotSources(members []*node, seed *node, reserved uint64) (sources []*node, obstacle string) {
	var cutOff []*node
	obstacle = "no etcd member answers"
	for _, n := range members {
		if !n.has(v1.RoleEtcd) || n.etcd == nil || n.etcd.Learner {
			continue
		}
		// The database is on the disk twice while a snapshot is written.
		needed := 2 * uint64(n.etcd.DatabaseBytes)
		if n == seed {
			needed += reserved
		}
		switch {
		case n.status.FreeBytes <= needed:
			obstacle = fmt.Sprintf("machine %s has no room for it", n.Name)
		case n.etcd.Healthy:
			sources = append(sources, n)
		default:
			cutOff = append(cutOff, n)
		}
	}
	return append(sources, cutOff...), obstacle
}

func skippedSnapshot(members []*node, cause string) drivers.Event {
	message := fmt.Sprintf("the restore goes on without a snapshot of the present data, because %s; that data stays in %s/before-restore-* on the etcd machines", cause, agentapi.EtcdDir)
	if slices.ContainsFunc(members, func(n *node) bool { return !n.status.EncryptsSnapshots }) {
		message += "; their agents are of an earlier release and delete it in the next restore, so copy it or set spec.agentVersion first"
	}
	return drivers.Event{Reason: "SnapshotSkipped", Message: message, Warning: true}
}
