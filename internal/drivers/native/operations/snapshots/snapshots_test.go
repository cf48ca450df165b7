package snapshots

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/node/agentapi"
	fake "slipway.dev/slipway/test/support/nativefake"
)

// holding gives a machine snapshots with a trigger. Each is named for the number of days since it was taken.
func holding(trigger string, ages ...int) fake.Trait {
	return func(n *model.Node) {
		for _, age := range ages {
			m := snapshot.Manifest{Name: fmt.Sprint(age), SHA256: fmt.Sprint(age), Trigger: trigger, TakenAt: fake.Now.AddDate(0, 0, -age)}
			m.ClusterID = fake.ClusterID
			n.Status.Snapshots = append(n.Status.Snapshots, agentapi.Snapshot{Manifest: m})
		}
	}
}

func storeOf(nodes model.Nodes) (Store, *fake.Calls) {
	c, calls := fake.Cluster(nodes...)
	c.Request.Config.Snapshots.Retention = 2
	pool := &agents.Pool{Drivers: fake.Drivers(c)}
	return Store{Cluster: c, Agents: pool.ReadOnly(c), Background: &Background{Clock: clock.RealClock{}}}, calls
}

func TestRetentionDeletesASnapshotOnlyAfterANewerOneHasArrived(t *testing.T) {
	m, scheduled, manual := fake.Server, snapshot.Scheduled, snapshot.Manual
	full := func(n *model.Node) { n.Status.FreeBytes = 1 }
	for name, c := range map[string]struct {
		nodes          model.Nodes
		restoring      bool
		failing, calls string
	}{
		"below the retention":      {nodes: model.Nodes{m("a", holding(scheduled, 1, 2)), m("b", holding(scheduled, 2))}, calls: "b: put 1"},
		"beyond the retention":     {nodes: model.Nodes{m("a", holding(scheduled, 1, 2)), m("b", holding(scheduled, 2, 3))}, calls: "b: delete 3; b: put 1"},
		"manual ones are kept":     {nodes: model.Nodes{m("a", holding(manual, 1, 2, 3)), m("b", holding(manual, 2, 3))}, calls: "b: put 1"},
		"the disk is full":         {nodes: model.Nodes{m("a", holding(scheduled, 1, 2)), m("b", holding(scheduled, 2, 3), full)}},
		"a machine that's leaving": {nodes: model.Nodes{m("a", holding(manual, 1)), m("b", fake.Deleted)}},
		"the copy fails": {
			nodes: model.Nodes{m("a", holding(scheduled, 1, 2)), m("b", holding(scheduled, 2, 3))}, failing: "b: put", calls: "b: put 1",
		},
		"a restore is in progress": {
			nodes: model.Nodes{m("a", holding(scheduled, 1, 2)), m("b", holding(scheduled, 2, 3))}, restoring: true, calls: "b: put 1",
		},
	} {
		store, calls := storeOf(c.nodes)
		calls.Failing = c.failing
		if c.restoring {
			store.Cluster.State.Restore = &model.Restore{}
		}
		for _, missing := range store.replicas().missingOnMachines() {
			if missing.obstacle == nil {
				_ = missing.task.run(t.Context())
			}
		}
		if calls.String() != c.calls {
			t.Errorf("%s: called %q", name, calls)
		}
	}
}

func TestADeletionSparesWhatIsNeededAndFailsIfACopyMayRemain(t *testing.T) {
	m, has := fake.Server, holding(snapshot.Manual, 1, 2)
	for name, c := range map[string]struct {
		other   *model.Node
		upgrade *model.Upgrade
		restore *model.Restore
		calls   string
		fails   bool
	}{
		"all copies go":       {other: m("b", has), calls: "a: delete 1; b: delete 1"},
		"a machine is silent": {other: m("b", fake.Silent), calls: "a: delete 1", fails: true},
		"an upgrade needs it": {other: m("b"), upgrade: &model.Upgrade{Snapshot: "1"}, fails: true},
		"a restore needs it":  {other: m("b"), restore: &model.Restore{Snapshot: snapshot.Manifest{Name: "1"}}, fails: true},
	} {
		store, calls := storeOf(model.Nodes{m("a", has), c.other})
		store.Cluster.State.Upgrade, store.Cluster.State.Restore = c.upgrade, c.restore
		if err := store.Delete(t.Context(), "1"); (err != nil) != c.fails || calls.String() != c.calls {
			t.Errorf("%s: called %q: %v", name, calls, err)
		}
	}
}

func TestADeletedMachineStaysForTheOnlyCopyOfASnapshot(t *testing.T) {
	m, has := fake.Server, holding(snapshot.Manual, 1)
	longAgo := func(n *model.Node) { n.HandOverSince = fake.Now.Add(-time.Hour) }
	for name, c := range map[string]struct {
		nodes   model.Nodes
		stays   bool
		reasons string
	}{
		"another has it":         {nodes: model.Nodes{m("a", fake.Deleted, has), m("b", has)}},
		"it is being copied":     {nodes: model.Nodes{m("a", fake.Deleted, has), m("b")}, stays: true},
		"nobody can take it":     {nodes: model.Nodes{m("a", fake.Deleted, has)}, stays: true, reasons: "OnlySnapshotCopy"},
		"a dead one has a while": {nodes: model.Nodes{m("a", fake.Deleted, has, fake.DeadEtcd), m("b")}, stays: true},
		"and then its repair":    {nodes: model.Nodes{m("a", fake.Deleted, has, fake.DeadEtcd, longAgo), m("b")}},
	} {
		store, _ := storeOf(c.nodes)
		out := store.HandOver(t.Context(), fake.NoAPI)
		if (c.nodes[0].SnapshotWait != "") != c.stays || fake.Reasons(out.Waits) != c.reasons {
			t.Errorf("%s: it waits for %q: %+v", name, c.nodes[0].SnapshotWait, out)
		}
	}
}

func TestOnlyAnOverdueSnapshotIsStarted(t *testing.T) {
	for want, n := range map[string]*model.Node{
		"":                                  fake.Server("a", holding(snapshot.Scheduled, 0)),
		"a: snapshot " + snapshot.Scheduled: fake.Server("a", holding(snapshot.Scheduled, 2)),
	} {
		store, calls := storeOf(model.Nodes{n})
		if store.CatchUp(t.Context()); calls.String() != want {
			t.Errorf("called %q, want %q", calls, want)
		}
	}
}
