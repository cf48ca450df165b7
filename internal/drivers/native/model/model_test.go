package model_test

import (
	"encoding/json"
	"testing"
	"time"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/pkg/drivers"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestOutcomesMergeInTheOrderOfTheirPhases(t *testing.T) {
	waiting := func(what string) (out model.Outcome) {
		out.Wait(what)
		return out
	}
	var advancing model.Outcome
	advancing.Advance("b")
	for name, c := range map[string]struct {
		first, second model.Outcome
		want          drivers.Progress
	}{
		"the first wait stands":    {waiting("a"), waiting("b"), drivers.Wait(model.Poll, "a")},
		"a later wait counts":      {model.Outcome{}, waiting("b"), drivers.Wait(model.Poll, "b")},
		"an advance overrides":     {waiting("a"), advancing, drivers.Wait(model.AtOnce, "b")},
		"a pause keeps the reason": {waiting("a"), model.Outcome{Pause: time.Minute}, drivers.Wait(time.Minute, "a")},
		"a label goes before it":   {waiting("a"), model.Outcome{Label: "the restore"}, drivers.Wait(model.Poll, "the restore: a")},
	} {
		if c.first.Merge(c.second); c.first.Progress != c.want {
			t.Errorf("%s: got %#v", name, c.first.Progress)
		}
	}
}

func TestStoredStateKeepsItsNamesAndOrder(t *testing.T) {
	const stored = `{"formatVersion":1,"version":"v1","etcdID":"7","upgrade":{"from":"a","to":"b","stage":"trial","snapshot":"s"},` +
		`"nodes":{"m":{"name":"n","address":"","roles":null,"agentPin":"p","agent":"a","shape":"s","version":"v1","server":"v2","emulated":"1.1",` +
		`"onlyCopy":"c","kubeletRestarts":1,"nodeAwaitedSince":"2027-01-01T00:00:00Z","downBeforeRestart":["etcd"],"synced":true}}}`
	state, err := model.ReadState([]byte(stored))
	if err != nil {
		t.Fatal(err)
	}
	if text, _ := json.Marshal(state); string(text) != stored {
		t.Errorf("got %s", text)
	}
	if _, err := model.ReadState([]byte(`{"formatVersion":2}`)); err == nil {
		t.Error("a newer format was read")
	}
}

func TestADeletedSeedStaysUntilAnotherMemberHasItsData(t *testing.T) {
	for name, c := range map[string]struct {
		stage model.Stage
		other model.NodeState
		stays bool
	}{
		"before the data is replaced": {stage: model.RestoreGathering},
		"no other member":             {stage: model.RestoreStarting, stays: true},
		"another member has joined":   {stage: model.RestoreStarting, other: model.NodeState{EtcdVoted: true, Shape: "joined"}},
	} {
		state := &model.State{Restore: &model.Restore{Stage: c.stage, Seed: "seed"}, Nodes: map[string]*model.NodeState{"other": &c.other}}
		request := drivers.Request{Members: []drivers.Member{fake.Server("seed", fake.Deleted).Member}}
		if seed := model.Open(request, state, fake.Now).Nodes[0]; seed.Leaving() == c.stays {
			t.Errorf("%s: leaving is %t", name, seed.Leaving())
		}
	}
}

func TestWhatANodeRunsAtEachStageOfAnUpgrade(t *testing.T) {
	const from, to = fake.Version, "v1.34.0"
	replaced := func(n *model.Node) { n.Member.Budget.Replace = true }
	for name, c := range map[string]struct {
		stage    model.Stage
		node     *model.Node
		fallback bool
		want     model.Versions
		drains   bool
	}{
		"before the snapshot":      {model.UpgradeSnapshot, fake.Server("a"), false, model.Versions{Version: from, Server: from}, false},
		"the trial":                {model.UpgradeTrial, fake.Server("a"), false, model.Versions{Version: from, Server: to, Emulated: "1.33"}, false},
		"the control plane":        {model.UpgradeControlPlane, fake.Server("a"), false, model.Versions{Version: from, Server: to}, false},
		"a worker meanwhile":       {model.UpgradeControlPlane, fake.Worker("w"), false, model.Versions{Version: from}, false},
		"a worker's turn":          {model.UpgradeNodes, fake.Worker("w"), false, model.Versions{Version: to}, true},
		"a worker that's replaced": {model.UpgradeNodes, fake.Worker("w", replaced), false, model.Versions{Version: from}, false},
		"a stopped upgrade":        {model.UpgradeNodes, fake.Worker("w"), true, model.Versions{Version: from}, false},
	} {
		cluster, _ := fake.Cluster(c.node)
		cluster.Request.Fallback = c.fallback
		cluster.State.Upgrade = &model.Upgrade{From: from, To: to, Stage: c.stage, Drain: true}
		if got := cluster.WantedVersions(c.node); got != c.want || cluster.Drains(c.node) != c.drains {
			t.Errorf("%s: got %+v, and drains is %t", name, got, cluster.Drains(c.node))
		}
	}
}

func TestTheGateBetweenStages(t *testing.T) {
	onHold := func(n *model.Node) { n.Member.Hold = true }
	for name, c := range map[string]struct {
		node          *model.Node
		done, blocked bool
	}{
		"healthy":                     {fake.Server("a"), true, false},
		"it awaits its turn":          {fake.Server("a", fake.Unsynced), false, false},
		"it has failed":               {fake.Server("a", fake.Unsynced, onHold), false, true},
		"it is synced and down":       {fake.Server("a", fake.DeadEtcd), false, true},
		"it is deleted and serves":    {fake.Server("a", fake.Unsynced, fake.Deleted), false, true},
		"it is deleted and dead":      {fake.Server("a", fake.Unsynced, fake.Deleted, fake.DeadEtcd), true, false},
		"it has not joined":           {fake.Server("a", fake.Joining), true, false},
		"a synced worker that's down": {fake.Worker("w", fake.Silent), true, false},
	} {
		if out := model.AwaitHealthy(model.Nodes{c.node}); out.Done() != c.done || out.Blocked != c.blocked {
			t.Errorf("%s: %+v", name, out)
		}
	}
}
