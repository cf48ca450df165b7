package controlplane

import (
	"sync"
	"testing"
	"time"

	"slipway.dev/slipway/internal/drivers/native/etcdspace"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestAMachineHasFailedOnlyIfAReplacementWouldWork(t *testing.T) {
	m, dead, noScheduler := fake.Server, fake.DeadEtcd, fake.Down(nodeconfig.Scheduler)
	alarmed := func(n *model.Node) { n.Etcd.Alarms = []string{"NOSPACE"} }
	sentLongAgo := func(n *model.Node) { n.SentAt = fake.Now.Add(-time.Hour) }
	onlyCopy := func(n *model.Node) { n.OnlyCopy = "before-restore" }
	for name, c := range map[string]struct {
		nodes   model.Nodes
		restore model.Stage
		failed  bool
	}{
		"healthy":                     {model.Nodes{m("a"), m("b")}, "", false},
		"its etcd is down":            {model.Nodes{m("a", dead), m("b")}, "", true},
		"etcd has no quorum":          {model.Nodes{m("a", dead), m("b", dead)}, "", false},
		"its scheduler is down":       {model.Nodes{m("a", noScheduler), m("b")}, "", true},
		"every scheduler is down":     {model.Nodes{m("a", noScheduler), m("b", noScheduler)}, "", false},
		"etcd has an alarm":           {model.Nodes{m("a", alarmed, fake.Down(nodeconfig.APIServer)), m("b", alarmed)}, "", false},
		"it is still starting":        {model.Nodes{m("a", fake.Joining, dead), m("b")}, "", false},
		"it never finishes starting":  {model.Nodes{m("a", fake.Joining, dead, sentLongAgo), m("b")}, "", true},
		"root has put it on hold":     {model.Nodes{m("a", dead, func(n *model.Node) { n.Status.Held = true }), m("b")}, "", false},
		"its agent defragments it":    {model.Nodes{m("a", dead, func(n *model.Node) { n.Status.Defragmenting = true }), m("b")}, "", false},
		"it is silent":                {model.Nodes{m("a", fake.Silent), m("b"), m("c")}, "", false},
		"it is silent in a restore":   {model.Nodes{m("a", fake.Silent), m("b"), m("c")}, model.RestoreWiping, true},
		"it has the only copy":        {model.Nodes{m("a", fake.Silent, onlyCopy), m("b"), m("c")}, model.RestoreWiping, false},
		"its etcd awaits the wipe":    {model.Nodes{m("a", dead), m("b"), m("c")}, model.RestoreGathering, false},
		"its etcd is dead after that": {model.Nodes{m("a", dead), m("b"), m("c")}, model.RestoreStarting, true},
	} {
		cluster, _ := fake.Cluster(c.nodes...)
		if c.restore != "" {
			cluster.State.Restore = &model.Restore{Stage: c.restore}
		}
		if got := Failed(t.Context(), cluster, fake.NoAPI, Space{Cluster: cluster, Jobs: &sync.Map{}}, c.nodes[0]); got != c.failed {
			t.Errorf("%s: failed is %t", name, got)
		}
	}
}

func TestAMemberThatTheServerDefragmentsHasNotFailed(t *testing.T) {
	c, _ := fake.Cluster(fake.Server("a"), fake.Server("b", fake.DeadEtcd))
	space := Space{Cluster: c, Jobs: &sync.Map{}}
	job := &spaceJob{step: etcdspace.Step{Action: etcdspace.Defragment, Member: etcdspace.Member{Name: "b"}}, done: make(chan struct{})}
	space.Jobs.Store(c.Request.Cluster, job)
	if Failed(t.Context(), c, fake.NoAPI, space, c.Nodes[1]) {
		t.Error("it has failed while the server defragments it")
	}
	close(job.done)
	if !Failed(t.Context(), c, fake.NoAPI, space, c.Nodes[1]) {
		t.Error("it has not failed, although it stays silent afterwards")
	}
}

func TestSpaceIsReclaimedOnlyWhileNothingElseMoves(t *testing.T) {
	for name, c := range map[string]struct {
		advancing, restarting bool
		calls                 string
	}{
		"all is quiet":      {calls: "a: etcd disarm 0"},
		"a change advances": {advancing: true},
		"a server restarts": {restarting: true},
	} {
		cluster, calls := fake.Cluster(fake.Server("a"))
		cluster.Nodes[0].Etcd.Alarms = []string{"NOSPACE"}
		cluster.Nodes[0].Result.Restarting = c.restarting
		out := Space{Cluster: cluster, Jobs: &sync.Map{}}.Reclaim(t.Context(), c.advancing)
		if out.EndStep != (c.calls != "") || out.Advanced && calls.String() != c.calls {
			t.Errorf("%s: called %q: %+v", name, calls, out)
		}
	}
}

func TestAnAPIServerIsSidelinedOnlyBesideOneThatWorks(t *testing.T) {
	m, dead := fake.Server, fake.DeadEtcd
	for name, c := range map[string]struct {
		nodes     model.Nodes
		sidelined string
		endsStep  bool
	}{
		"its etcd is dead":      {model.Nodes{m("a", dead), m("b")}, "a", true},
		"all are dead":          {model.Nodes{m("a", dead), m("b", dead)}, "", false},
		"a change restarts it":  {model.Nodes{m("a", dead, func(n *model.Node) { n.Shape = model.Restarting }), m("b")}, "", false},
		"its agent suspends it": {model.Nodes{m("a", dead, func(n *model.Node) { n.Status.SuspendsAPIServer = true }), m("b")}, "", false},
		"it has recovered":      {model.Nodes{m("a", func(n *model.Node) { n.Sidelined = true }), m("b")}, "", true},
	} {
		cluster, _ := fake.Cluster(c.nodes...)
		out := Sideline(cluster)
		if got := fake.Names(c.nodes, func(n *model.Node) bool { return n.Sidelined }); got != c.sidelined || out.EndStep != c.endsStep {
			t.Errorf("%s: %q is sidelined: %+v", name, got, out)
		}
	}
}
