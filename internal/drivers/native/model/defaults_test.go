package model

import (
	"testing"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestInAnUpgradeANodeGetsNewDefaultsWithItsFirstNewBinaries(t *testing.T) {
	const from, to = "v1.33.4", "v1.34.3"
	for name, c := range map[string]struct {
		stage                       Stage
		role                        v1.Role
		fallback, replaced, joining bool
		moves                       bool
	}{
		"a refresh":                       {role: v1.RoleWorker, moves: true},
		"the checks":                      {stage: UpgradeChecks, role: v1.RoleEtcd},
		"the snapshot":                    {stage: UpgradeSnapshot, role: v1.RoleControlPlane},
		"etcd in the trial":               {stage: UpgradeTrial, role: v1.RoleEtcd, moves: true},
		"the control plane in its stage":  {stage: UpgradeControlPlane, role: v1.RoleControlPlane, moves: true},
		"a worker before its stage":       {stage: UpgradeControlPlane, role: v1.RoleWorker},
		"a worker in its stage":           {stage: UpgradeNodes, role: v1.RoleWorker, moves: true},
		"a worker that is to be replaced": {stage: UpgradeNodes, role: v1.RoleWorker, replaced: true},
		"a new worker":                    {stage: UpgradeChecks, role: v1.RoleWorker, joining: true, moves: true},
		"an upgrade that has stopped":     {stage: UpgradeControlPlane, role: v1.RoleControlPlane, fallback: true},
	} {
		cluster := &Cluster{State: &State{}}
		cluster.Request.Fallback = c.fallback
		cluster.Request.Config.Pins = map[string]string{RevisionKey: "2", AgentKey: "new"}
		if c.stage != "" {
			cluster.State.Upgrade = &Upgrade{From: from, To: to, Stage: c.stage}
		}
		// A node config with the new agent has been built for the node, and has not worked yet.
		n := &Node{NodeState: &NodeState{Roles: []v1.Role{c.role}, LockedAgent: "new", PreviousAgent: "old"}}
		n.Member.Budget.Replace = c.replaced
		if !c.joining {
			n.Version = from
		}
		want := Defaults{Revision: nodeconfig.Revision1, Agent: "old"}
		if c.moves {
			want = Defaults{Revision: nodeconfig.Revision2, Agent: "new"}
		}
		if got := cluster.WantedDefaults(n); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestRevision1IsNotStoredWithANode(t *testing.T) {
	for revision, stored := range map[string]nodeconfig.Revision{"1": 0, "2": nodeconfig.Revision2} {
		cluster := &Cluster{State: &State{}}
		cluster.Request.Config.Pins = map[string]string{RevisionKey: revision}
		n := &Node{NodeState: &NodeState{Revision: nodeconfig.Revision2, PreviousAgent: "old"}}
		cluster.ConfirmDefaults(n)
		if n.Revision != stored || n.PreviousAgent != "" || n.RunningDefaults().Revision.String() != revision {
			t.Errorf("revision %s is stored as %+v", revision, n.NodeState)
		}
	}
}
