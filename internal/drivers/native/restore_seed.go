package native

import (
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
)

// retainSeed treats a restore's seed as staying, although its Machine is being deleted, until another member has its data.
// A leaving machine gets no node config, so the restored etcd would never start.
func retainSeed(r *restore, nodes []*node) {
	if r == nil || r.Stage != starting {
		return
	}
	isSeed := func(n *node) bool { return n.member.ID == r.Seed }
	relieved := slices.ContainsFunc(nodes, func(n *node) bool { return !isSeed(n) && n.EtcdVoted && n.joined() })
	if i := slices.IndexFunc(nodes, isSeed); i >= 0 && !relieved {
		nodes[i].member.Leaving, nodes[i].member.Drained = false, false
	}
}

// etcdCrashLoops is true of a machine whose own etcd member exits at every start.
func (n *node) etcdCrashLoops() bool {
	etcd := n.process(nodeconfig.Etcd)
	return etcd.Crashes >= crashLimit && !etcd.Healthy
}

// restoredEtcdFailure is the error of a restore whose etcd has no quorum and a voter without usable data.
// Waiting would not end that, and a restore that fails can be overruled by a new one.
func restoredEtcdFailure(nodes []*node) error {
	if slices.ContainsFunc(nodes, (*node).etcdUp) {
		return nil
	}
	for _, n := range nodes {
		switch {
		case !n.EtcdVoted:
		case n.status != nil && !n.status.HasEtcdData:
			return fmt.Errorf("the restored etcd has no quorum, and the member on machine %s has lost its data; restore the snapshot again", n.Name)
		case n.etcdCrashLoops():
			return fmt.Errorf("the restored etcd has no quorum, and the member on machine %s is crash-looping; "+
				"correct etcd's settings in the spec, or restore the snapshot again if its data is damaged", n.Name)
		}
	}
	return nil
}
