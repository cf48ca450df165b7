package history

import (
	"context"
	"slices"
	"time"

	"slipway.dev/slipway/internal/quorum"
	"slipway.dev/slipway/internal/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// helpWithoutQuorum is the only help that a cluster gets. Once etcd has had no quorum for a while, the members
// that are down return. If most members have lost their data, the operator restores a snapshot.
func (r *Run) helpWithoutQuorum(ctx context.Context) {
	var hasQuorum, dataLost bool
	r.view(func(c *simulation.Cluster) { hasQuorum, dataLost = c.Quorum(), majorityHasNoData(c) })
	switch {
	case hasQuorum:
		r.quorumLost = time.Time{}
		return
	case r.quorumLost.IsZero():
		r.quorumLost = time.Now()
		return
	case time.Since(r.quorumLost) < r.helpAfter:
		return
	}
	for _, fault := range r.injected {
		if r.bringBack(fault) {
			r.helped, r.quorumLost = true, time.Time{}
			return
		}
	}
	operations, err := r.cluster.operations(ctx)
	r.check(err)
	// A restore that is stuck, or has failed, is a finding. Another one would hide it.
	unsuccessful := slices.ContainsFunc(operations, func(o v1.Operation) bool {
		return o.Spec.Type == v1.OperationRestore && o.Status.Phase != v1.OperationSucceeded
	})
	if dataLost && !unsuccessful && len(operations) <= len(r.history.Faults) {
		r.event("the operator restores a snapshot, since most members have lost their data")
		r.helped, r.quorumLost = true, time.Time{}
		r.check(r.restore(ctx, r.snapshotToRestore()))
	}
}

// snapshotToRestore keeps a cluster that was taken back to before an upgrade there.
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

// holdsVotersData is true of a machine that has the undamaged data of one of etcd's voters.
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
