package upgrade

import (
	"fmt"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/operations/snapshots"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestAnUpgradeIsGivenUpOnlyWhileItCanBeRolledBack(t *testing.T) {
	const to = "v1.34.0"
	for name, c := range map[string]struct {
		stage    model.Stage
		wanted   string
		fallback bool
		goal     string
	}{
		"nothing changes":           {"", fake.Version, false, ""},
		"a new version":             {"", to, false, to + "checks"},
		"a downgrade":               {"", "v1.33.0", false, "refused"},
		"a skipped minor version":   {"", "v1.35.0", false, "refused"},
		"undone in the trial":       {model.UpgradeTrial, fake.Version, false, ""},
		"failed in the trial":       {model.UpgradeTrial, fake.Version, true, ""},
		"another goal in the trial": {model.UpgradeTrial, "v1.34.1", false, "v1.34.1checks"},
		"undone too late":           {model.UpgradeControlPlane, fake.Version, false, "refused"},
		"failed too late":           {model.UpgradeNodes, fake.Version, true, to + "nodes"},
		"another goal that late":    {model.UpgradeNodes, "v1.34.1", false, "v1.34.1control plane"},
	} {
		cluster, _ := fake.Cluster()
		cluster.Request.Config.Version, cluster.Request.Fallback = c.wanted, c.fallback
		if c.stage != "" {
			cluster.State.Upgrade = &model.Upgrade{From: fake.Version, To: to, Stage: c.stage}
		}
		got := "refused"
		if CheckVersion(cluster) == nil {
			Decide(cluster)
			got = cluster.State.Upgrade.Goal()
		}
		if got != c.goal {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestOnlyAnUpgradeToAnotherMinorVersionHasATrial(t *testing.T) {
	for to, want := range map[string]string{"v1.33.2": "[checks snapshot control plane nodes]", "v1.34.0": "[checks snapshot trial control plane nodes]"} {
		s := &model.State{Upgrade: &model.Upgrade{From: fake.Version, To: to, Stage: model.UpgradeChecks}}
		var stages []model.Stage
		for ; s.Upgrade != nil; nextStage(s) {
			stages = append(stages, s.Upgrade.Stage)
		}
		if fmt.Sprint(stages) != want || s.Version != to {
			t.Errorf("%s: %v, and then %s", to, stages, s.Version)
		}
	}
}

func TestWhatKeepsAnUpgradeFromStarting(t *testing.T) {
	for want, n := range map[string]*model.Node{
		"":                        fake.Server("a"),
		"to answer again":         fake.Worker("a", fake.Silent),
		"node resume a":           fake.Worker("a", func(n *model.Node) { n.Maintenance = true }),
		"a to be healthy":         fake.Server("a", fake.DeadEtcd),
		"the Node b to be Ready":  fake.Worker("b"),
		"a to have 1024 MiB free": fake.Worker("a", func(n *model.Node) { n.Status.FreeBytes = 1 }),
	} {
		_, obstacle := unfitNode(t.Context(), fake.NewClient(nil, "a").API, model.Nodes{n})
		if !strings.Contains(obstacle.What, want) || obstacle.Exists() != (want != "") {
			t.Errorf("got %q, want %q", obstacle.What, want)
		}
	}
}

func TestANewEtcdWaitsForItsSnapshotUnlessEtcdIsDown(t *testing.T) {
	for name, c := range map[string]struct {
		node  *model.Node
		calls string
	}{
		"etcd is about to restart": {fake.Server("a", fake.Outdated), "a: snapshot " + snapshot.Upgrade},
		"nothing restarts yet":     {fake.Server("a"), ""},
		"etcd is down":             {fake.Server("a", fake.Outdated, fake.DeadEtcd), ""},
	} {
		cluster, calls := fake.Cluster(c.node)
		cluster.Etcd = model.MembershipOf(cluster.Nodes)
		cluster.State.Safeguard = &model.Safeguard{Snapshot: "s"}
		out, err := TakeSafeguard(t.Context(), cluster, snapshots.Store{Cluster: cluster, Agents: new(agents.Pool).For(cluster)})
		if err != nil || calls.String() != c.calls || out.EndStep != (c.calls != "") {
			t.Errorf("%s: called %q: %+v: %v", name, calls, out, err)
		}
	}
}
