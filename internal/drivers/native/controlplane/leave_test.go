package controlplane

import (
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func isRetired(n *model.Node) { n.Status.Processes = n.Status.Processes[:1] }

func TestWhichDeletedMachinesMayStop(t *testing.T) {
	m, deleted := fake.Server, fake.Deleted
	for want, all := range map[string]model.Nodes{
		"a":   {m("a", deleted), m("b", deleted), m("c", deleted)},
		"":    {m("b", deleted), m("c", deleted), m("new", fake.Joining)},
		"b c": {m("b", deleted), m("c", deleted), m("new")},
		"f":   {m("d", deleted), m("e", deleted), m("f", deleted, fake.DeadEtcd)},
		"h":   {m("g", deleted), m("h", deleted, fake.DeadEtcd), m("behind", fake.Unsynced)},
		"j":   {m("i", deleted), m("j", deleted, isRetired), m("k", deleted)},
	} {
		if got := fake.Names(all, func(n *model.Node) bool { return n.Leaving() && !stillNeeded(n, all).Exists() }); got != want {
			t.Errorf("%q may stop, want %q", got, want)
		}
	}
}

func TestAMachineLeavesEtcdOnlyWhenThatIsSafe(t *testing.T) {
	m, deleted, dead := fake.Server, fake.Deleted, fake.DeadEtcd
	lost := func(n *model.Node) { n.Member.Lost = true }
	removed := func(n *model.Node) { n.EtcdVoted = false }
	onlyCopy := func(n *model.Node) { n.SnapshotWait = "its snapshot" }
	empty := func(n *model.Node) { n.Etcd, n.EtcdPeers, n.Status.HasEtcdData = nil, "", false }
	for name, c := range map[string]struct {
		nodes              model.Nodes
		calls, left, waits string
	}{
		"nobody is leaving":          {nodes: model.Nodes{m("a"), m("b")}},
		"its API server stops first": {nodes: model.Nodes{m("a"), m("b"), m("c", deleted)}},
		"then it is removed":         {nodes: model.Nodes{m("a"), m("b"), m("c", deleted, isRetired)}, calls: "a: etcd remove 3"},
		"a leader hands over first":  {nodes: model.Nodes{m("a", deleted, isRetired), m("b")}, calls: "a: etcd move-leader 2"},
		"a dead member goes at once": {nodes: model.Nodes{m("a"), m("b"), m("c", deleted, dead)}, calls: "a: etcd remove 3"},
		"it has been removed":        {nodes: model.Nodes{m("a"), m("c", deleted, dead, removed)}, left: "c"},
		"a worker needs no etcd":     {nodes: model.Nodes{m("a", dead), fake.Worker("w", deleted)}, left: "w"},
		"its snapshots come first":   {nodes: model.Nodes{m("a"), m("b"), m("c", deleted, isRetired, onlyCopy)}},
		"its instance is only gone":  {nodes: model.Nodes{m("a"), m("b"), m("c", fake.Silent, lost)}},
		"etcd has no quorum":         {nodes: model.Nodes{m("a", dead), m("b", dead), m("c", deleted, dead)}},
		"it is the last member":      {nodes: model.Nodes{m("a", deleted, isRetired)}, waits: "LastEtcdMember"},
		"another member is down":     {nodes: model.Nodes{m("a"), m("b", dead), m("c", deleted, isRetired)}, waits: "EtcdQuorumAtRisk"},
		"a new machine is added":     {nodes: model.Nodes{m("a"), m("b", fake.Joining, empty)}, calls: "a: etcd add-learner 0"},
	} {
		cluster, calls := fake.Cluster(c.nodes...)
		out := ChangeMembership(t.Context(), cluster)
		out.Merge(Dismiss(cluster))
		left := fake.Names(cluster.Nodes, func(n *model.Node) bool { return n.Result.Left })
		if calls.String() != c.calls || left != c.left || fake.Reasons(out.Waits) != c.waits || out.Advanced != (c.calls != "") {
			t.Errorf("%s: called %q, and %q has left: %+v", name, calls, left, out)
		}
	}
}
