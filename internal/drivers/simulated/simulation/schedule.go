package simulation

import (
	"cmp"
	"context"
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/node/agentapi"
)

// keepSchedule does what a real agent's scheduler would have done by now. The model has no timer, so Status calls it.
func (a agent) keepSchedule(ctx context.Context) error {
	now := a.world.Clock.Now()
	var idle bool
	err := a.on(a.world.View, func(c *Cluster, m *Machine) error {
		_, isDue := m.dueSnapshot(c, now)
		idle = !isDue && m.DueSince.IsZero()
		return nil
	})
	if err != nil || idle {
		return err
	}
	var request agentapi.SnapshotRequest
	err = a.on(a.world.Edit, func(c *Cluster, m *Machine) error {
		due, isDue := m.dueSnapshot(c, now)
		if !isDue {
			m.DueSince, m.SnapshotProblem = time.Time{}, ""
			return nil
		}
		m.DueSince = cmp.Or(m.DueSince, now)
		view, err := c.etcd().status(m)
		if err != nil {
			return err
		}
		follower := view.LeaderID != view.MemberID
		// An agent of an earlier release waits for no copy.
		if follower && !m.OldAgent && now.Sub(m.DueSince) < m.NodeConfig.Snapshots.Policy().FollowerDelay(due) {
			return nil
		}
		request = agentapi.SnapshotRequest{Name: snapshot.NewName(m.NodeConfig.Snapshots.Origin.Cluster, now), Trigger: snapshot.Scheduled, NoUpload: follower}
		return nil
	})
	if err != nil || request.Name == "" {
		return err
	}
	_, failure := a.Snapshot(ctx, request)
	return a.on(a.world.Edit, func(_ *Cluster, m *Machine) error {
		m.SnapshotProblem = ""
		if failure != nil {
			m.SnapshotProblem = failure.Error()
		}
		return nil
	})
}

// dueSnapshot says when the machine's next scheduled snapshot is due, and whether it can be taken now.
func (m *Machine) dueSnapshot(c *Cluster, now time.Time) (due time.Time, isDue bool) {
	if m.NodeConfig == nil || m.NodeConfig.Snapshots == nil || m.ScheduledSince.IsZero() {
		return due, false
	}
	var counted []snapshot.Manifest
	for _, s := range m.snapshots() {
		// An old agent counts only its own snapshots.
		if !m.OldAgent || s.Machine == m.Ref.Name {
			counted = append(counted, s.Manifest)
		}
	}
	due, err := m.NodeConfig.Snapshots.Policy().Next(cmp.Or(snapshot.NewestScheduled(counted).TakenAt, m.ScheduledSince))
	return due, err == nil && !now.Before(due) && c.etcd().voting(m)
}
