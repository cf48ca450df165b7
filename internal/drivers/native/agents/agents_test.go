package agents

import (
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/node/agentapi"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestWhoIsAskedAndWhoseSilenceIsAFailure(t *testing.T) {
	onHold := func(n *model.Node) { n.Member.Hold = true }
	for name, c := range map[string]struct {
		node            *model.Node
		answered, fails bool
	}{
		"a synced server":           {fake.Server("a"), true, false},
		"a synced worker":           {fake.Worker("a"), false, false},
		"a worker with work":        {fake.Worker("a", fake.Unsynced), true, false},
		"a worker on hold":          {fake.Worker("a", fake.Unsynced, onHold), false, false},
		"a silent synced server":    {fake.Server("a", fake.Silent), false, false},
		"a silent server with work": {fake.Server("a", fake.Silent, fake.Unsynced), false, true},
	} {
		cluster, _ := fake.Cluster(c.node)
		fake.Silent(c.node)
		pool := &Pool{Drivers: fake.Drivers(cluster)}
		pool.ReadOnly(cluster).Survey(t.Context())
		if (c.node.Status != nil) != c.answered || (c.node.Result.Err != nil) != c.fails {
			t.Errorf("%s: %+v: %v", name, c.node.Status, c.node.Result.Err)
		}
	}
}

func TestAMemberOfAnotherEtcdIsIgnored(t *testing.T) {
	for id, counts := range map[uint64]bool{1: true, 2: false} {
		n := fake.Server("a")
		c, _ := fake.Cluster(n)
		c.State.EtcdID = id
		fake.Silent(n)
		pool := &Pool{Drivers: fake.Drivers(c)}
		if err := pool.ReadOnly(c).Ask(t.Context(), n); err != nil || n.EtcdUp() != counts {
			t.Errorf("the cluster's etcd is %d: %+v: %v", id, n.Etcd, err)
		}
	}
}

func TestDriftIsReportedOnce(t *testing.T) {
	c, _ := fake.Cluster(fake.Worker("w", func(n *model.Node) { n.Status.Drift = []agentapi.Drift{{Path: "/file", At: fake.Now}} }))
	if first, second := ReportDrift(c), ReportDrift(c); len(first.Warnings) != 1 || len(second.Warnings) != 0 {
		t.Errorf("%q, and then %q", first.Warnings, second.Warnings)
	}
}
