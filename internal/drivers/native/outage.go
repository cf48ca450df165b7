package native

import (
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/quorum"
)

// quorumLostElsewhere reports whether so many other voters are down that etcd has no quorum, however well a machine works.
func quorumLostElsewhere(n *node, all []*node) bool {
	if slices.ContainsFunc(all, (*node).etcdUp) {
		return false
	}
	voters, answering := 0, 0
	for _, other := range all {
		if !other.EtcdVoted {
			continue
		}
		voters++
		if other == n || other.etcd != nil {
			answering++
		}
	}
	return voters > 0 && answering < quorum.Majority(voters)
}

// awaitsQuorum reports whether a restarting node must wait for other machines' etcd members.
// Its new node config is not to blame for that, so its time limit does not run meanwhile.
func (n *node) awaitsQuorum(all []*node, now time.Time) bool {
	if !n.disrupts() || n.healthy() || n.etcdCrashLoops() || !quorumLostElsewhere(n, all) {
		return false
	}
	// Each change of that time is a write of the cluster's state.
	if now.Sub(n.SentAt) > time.Minute {
		n.SentAt = now
	}
	n.wait("etcd to have a quorum")
	return true
}
