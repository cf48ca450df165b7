package restore

import (
	"fmt"
	"testing"

	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/builder"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/operations/snapshots"
	"slipway.dev/slipway/internal/drivers/native/verify"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/test/support/await"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func holding(name string) fake.Trait {
	return func(n *model.Node) {
		saved := agentapi.Snapshot{Manifest: snapshot.Manifest{Name: name, Origin: snapshot.Origin{ClusterID: fake.ClusterID}}}
		n.Status.Snapshots = append(n.Status.Snapshots, saved)
	}
}

func TestNoDataIsWipedBeforeTheSeedHasTheSnapshotAndAllHaveStopped(t *testing.T) {
	const gathering, stopping, wiping, starting = model.RestoreGathering, model.RestoreStopping, model.RestoreWiping, model.RestoreStarting
	m, dead, has := fake.Server, fake.DeadEtcd, holding("s")
	for name, c := range map[string]struct {
		nodes          model.Nodes
		from           model.Stage
		seeded         bool
		failing, calls string
		to             model.Stage
	}{
		"the snapshot is copied first":   {nodes: model.Nodes{m("a"), m("b", has)}, from: gathering, calls: "a: put s", to: gathering},
		"then the present data is saved": {nodes: model.Nodes{m("a", has)}, from: gathering, calls: "a: snapshot " + snapshot.Restore, to: gathering},
		"it has been saved":              {nodes: model.Nodes{m("a", has, holding("before"))}, from: gathering, to: stopping},
		"it cannot be saved":             {nodes: model.Nodes{m("a", has, dead)}, from: gathering, to: stopping},
		"a machine is silent":            {nodes: model.Nodes{m("a", has), m("b", fake.Silent)}, from: wiping, to: wiping},
		"all stop":                       {nodes: model.Nodes{m("a"), m("b"), fake.Worker("w")}, from: stopping, calls: "a: stop; b: stop", to: wiping},
		"one does not stop":              {nodes: model.Nodes{m("a"), m("b")}, from: stopping, failing: "b:", calls: "a: stop; b: stop", to: stopping},
		"all are wiped":                  {nodes: model.Nodes{m("a"), m("b")}, from: wiping, calls: "a: wipe s; b: wipe", to: starting},
		"the seed cannot use it":         {nodes: model.Nodes{m("b"), m("a")}, from: wiping, failing: "a:", calls: "a: wipe s", to: wiping},
		"the seed is gone":               {nodes: model.Nodes{m("b")}, from: wiping, to: gathering},
		"root has restored the seed":     {nodes: model.Nodes{m("a", dead), m("b", dead)}, from: wiping, seeded: true, calls: "b: wipe", to: starting},
		"others could regain a quorum":   {nodes: model.Nodes{m("a", dead), m("b", dead), m("c", dead)}, from: stopping, seeded: true, to: stopping},
		"others have regained it":        {nodes: model.Nodes{m("a", dead), m("b")}, from: stopping, seeded: true},
		"root's seed is gone":            {nodes: model.Nodes{m("b", dead)}, from: stopping, seeded: true, to: stopping},
	} {
		cluster, calls := fake.Cluster(c.nodes...)
		calls.Failing = c.failing
		cluster.State.Restore = &model.Restore{
			Stage: c.from, Seed: "a", Seeded: c.seeded, Copied: true,
			Snapshot: snapshot.Manifest{Name: "s"}, Before: &model.RestoreBackup{Name: "before"},
		}
		pool := &agents.Pool{Drivers: fake.Drivers(cluster)}
		r := Restorer{Cluster: cluster, API: fake.NoAPI, Agents: pool.ReadOnly(cluster), Builder: builder.Builder{Cluster: cluster, Drivers: pool.Drivers}}
		r.Snapshots = snapshots.Store{Cluster: cluster, Agents: r.Agents, Background: &snapshots.Background{Clock: clock.RealClock{}}}
		out, err := r.Run(t.Context())
		var to model.Stage
		if cluster.State.Restore != nil {
			to = cluster.State.Restore.Stage
		}
		await.Nil(t, func() error {
			if calls.String() != c.calls {
				return fmt.Errorf("%s: called %q", name, calls)
			}
			return nil
		})
		if err != nil || to != c.to || !out.EndStep || out.Done() {
			t.Errorf("%s: at %q: %+v: %v", name, to, out, err)
		}
	}
}

func TestARestoreRestartsKubeProxyOnlyIfTheAgentsPrepareItsStart(t *testing.T) {
	current := func(n *model.Node) { n.Status.PreparesKubeProxy = true }
	for name, c := range map[string]struct {
		other   *model.Node
		skipped int
	}{
		"all agents do":          {fake.Server("b", current), 0},
		"one does not":           {fake.Server("b"), 1},
		"a worker was not asked": {fake.Worker("w", fake.Silent), 0},
	} {
		cluster, _ := fake.Cluster(fake.Server("a", current), c.other)
		cluster.State.Restore = &model.Restore{}
		refound(cluster, cluster.Nodes[0])
		if input := cluster.ConfigInput(); input.Generation != 1 || input.SkippedProxyRestarts != c.skipped {
			t.Errorf("%s: generation %d, of which %d skip kube-proxy", name, input.Generation, input.SkippedProxyRestarts)
		}
	}
}

func TestALocalRestoreIsAdoptedOnlyOnceAndWithoutAQuorum(t *testing.T) {
	restored := func(n *model.Node) { n.Status.Restored = agentapi.LocalRestore + "x" }
	for name, c := range map[string]struct {
		other          *model.Node
		last           string
		adopted, fails bool
	}{
		"etcd is down":        {other: fake.Server("b", fake.DeadEtcd), adopted: true},
		"etcd has a quorum":   {other: fake.Server("b"), fails: true},
		"it has been adopted": {other: fake.Server("b", fake.DeadEtcd), last: "x"},
	} {
		cluster, _ := fake.Cluster(fake.Server("a", fake.DeadEtcd, restored), c.other)
		cluster.State.Restored = c.last
		out := AdoptLocal(cluster)
		if out.EndStep != c.adopted || (cluster.State.Restore != nil) != c.adopted || (cluster.Nodes[0].Result.Err != nil) != c.fails {
			t.Errorf("%s: %+v", name, out)
		}
	}
}

func TestARestoreEndsWithItsOperationOnlyBeforeItHasStoppedAnything(t *testing.T) {
	for stage, dropped := range map[model.Stage]bool{model.RestoreGathering: true, model.RestoreStopping: false, model.RestoreStarting: false} {
		c, _ := fake.Cluster()
		c.State.Restore = &model.Restore{Stage: stage}
		if DropAbandoned(c); (c.State.Restore == nil) != dropped {
			t.Errorf("%s: %+v", stage, c.State.Restore)
		}
	}
}

func TestTheLastStageDeletesOnlyNodesWithoutAMachine(t *testing.T) {
	c, calls := fake.Cluster(fake.Server("a"), fake.Worker("down", fake.Silent), fake.Worker("gone", func(n *model.Node) { n.Gone = true }))
	c.State.Restore = &model.Restore{}
	client := fake.NewClient(calls, "a", "down", "gone", "stale")
	out, err := Finish(t.Context(), c, client.API, verify.Prober{}, true)
	if err != nil || calls.String() != "delete Node gone; delete Node stale" || c.State.Restore == nil {
		t.Errorf("called %q: %+v: %v", calls, out, err)
	}
}

func TestARestoreFailsWhenItsOnlyMemberLosesItsData(t *testing.T) {
	crashLooping := []agentapi.ProcessStatus{{Name: "etcd", Crashes: model.CrashLimit}}
	for name, c := range map[string]struct {
		status *agentapi.Status
		fails  bool
	}{
		"it is starting":           {status: &agentapi.Status{HasEtcdData: true}},
		"its host does not answer": {},
		"its data is gone":         {status: &agentapi.Status{}, fails: true},
		"it is crash-looping":      {status: &agentapi.Status{HasEtcdData: true, Processes: crashLooping}, fails: true},
	} {
		seed := &model.Node{NodeState: &model.NodeState{EtcdVoted: true}, Status: c.status}
		if err := etcdFailure(model.Nodes{seed}); (err != nil) != c.fails {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestARestoreFailsWhenItsSecondMemberIsLostBeforeOrAfterItsPromotionIsRecorded(t *testing.T) {
	unrecorded := func(n *model.Node) { n.EtcdVoted = false }
	outside := func(n *model.Node) { n.EtcdVoted, n.EtcdPeers = false, "" }
	noData := func(n *model.Node) { n.Status.HasEtcdData = false }
	noLeader := func(n *model.Node) { n.Etcd.Healthy = false }
	destroyed := func(n *model.Node) { n.Member.Lost = true }
	for name, c := range map[string]struct {
		seed, second *model.Node
		fails        bool
	}{
		"a voter has no data":                {fake.Server("a", noLeader), fake.Server("b", fake.DeadEtcd, noData), true},
		"a voter is gone":                    {fake.Server("a", noLeader), fake.Server("b", fake.Silent, destroyed), true},
		"a voter does not answer":            {fake.Server("a", noLeader), fake.Server("b", fake.Silent), false},
		"an unrecorded voter has no data":    {fake.Server("a", noLeader), fake.Server("b", fake.DeadEtcd, unrecorded, noData), true},
		"an unrecorded voter is gone":        {fake.Server("a", noLeader), fake.Server("b", fake.Silent, unrecorded, destroyed), true},
		"a learner has not started":          {fake.Server("a"), fake.Server("b", fake.DeadEtcd, unrecorded, noData), false},
		"the seed is down beside a learner":  {fake.Server("a", fake.Silent), fake.Server("b", fake.DeadEtcd, unrecorded, noData), false},
		"the seed has yet to elect a leader": {fake.Server("a", noLeader), fake.Server("b", fake.DeadEtcd, outside, noData), false},
	} {
		if err := etcdFailure(model.Nodes{c.seed, c.second}); (err != nil) != c.fails {
			t.Errorf("%s: %v", name, err)
		}
	}
}
