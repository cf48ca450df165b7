package history

import (
	"context"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// helpWithoutQuorum intervenes where faults really require it. Once etcd has had no quorum for a while, the members that are down come
// back. If most members have lost their data, the operator restores a snapshot.
func (r *Run) helpWithoutQuorum(ctx context.Context) {
	var hasQuorum, dataLost bool
	r.view(func(c *simulation.Cluster) { hasQuorum, dataLost = c.Quorum(), majorityHasNoData(c) })
	switch {
	case hasQuorum:
		r.quorumLost = time.Time{}
		return
	case r.quorumLost.IsZero():
		r.quorumLost = r.cluster.Clock.Now()
		return
	case r.cluster.Clock.Since(r.quorumLost) < r.helpAfter:
		return
	}
	for _, fault := range r.injected {
		if r.bringBack(fault) {
			r.helped, r.quorumLost = true, time.Time{}
			return
		}
	}
	// A restore that is stuck without a new fault is a bug, which another restore would hide.
	if dataLost && r.dataLostSinceRestore {
		r.event("the operator restores a snapshot, since most members have lost their data")
		r.helped, r.quorumLost = true, time.Time{}
		r.check(r.restore(ctx, r.snapshotToRestore()))
	}
}

// noteSnapshotOutOfReach records that the snapshot to restore exists only on hosts that are down. Slipway then rejects the restore.
func (r *Run) noteSnapshotOutOfReach() {
	r.snapshotWasOutOfReach = r.snapshotWasOutOfReach || r.safety.restoreRequested && !r.snapshotInReach()
}

func (r *Run) snapshotInReach() (found bool) {
	r.view(func(c *simulation.Cluster) {
		for _, m := range c.Machines {
			found = found || !m.Stopped && m.Snapshots[r.snapshotToRestore()] != nil
		}
	})
	return found
}

// repeatRefusedRestore requests a rejected restore again, once a host with its snapshot is back.
func (r *Run) repeatRefusedRestore(ctx context.Context) {
	if !r.snapshotWasOutOfReach || !r.snapshotInReach() {
		return
	}
	r.snapshotWasOutOfReach = false
	operations, err := r.cluster.operations(ctx)
	r.check(err)
	if slices.ContainsFunc(operations, func(o v1.Operation) bool { return o.Name == r.lastRestore && o.Status.Phase == v1.OperationFailed }) {
		r.event("the operator asks for the restore again, since the only host with the snapshot is back")
		r.helped = true
		r.check(r.restore(ctx, r.snapshotToRestore()))
	}
}

// snapshotToRestore chooses the snapshot. A cluster that was restored to before an upgrade stays on that older version.
func (r *Run) snapshotToRestore() string {
	if r.history.Activity == RestoreBeforeUpgrade {
		return oldSnapshot
	}
	return startSnapshot
}

func voters(c *simulation.Cluster) (count int) {
	for _, member := range c.Etcd.Members {
		if !member.Learner {
			count++
		}
	}
	return count
}

// holdsVotersData reports whether a machine has the undamaged data of a voting etcd member.
func holdsVotersData(c *simulation.Cluster, m *simulation.Machine) bool {
	entry, isMember := member(c, m)
	return isMember && !entry.Learner && m.EtcdFault != simulation.EtcdCorrupt
}

func majorityHasNoData(c *simulation.Cluster) bool {
	withData := 0
	for _, m := range c.Machines {
		if holdsVotersData(c, m) {
			withData++
		}
	}
	return withData < quorum.Majority(voters(c))
}
