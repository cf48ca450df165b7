package native

import (
	"testing"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

func TestAChangeIsNotBlamedForAQuorumThatOthersHaveLost(t *testing.T) {
	voter := func(etcd *agentapi.EtcdStatus) *node {
		return &node{nodeState: &nodeState{EtcdVoted: true}, etcd: etcd}
	}
	down, answering, up := voter(nil), voter(&agentapi.EtcdStatus{}), voter(&agentapi.EtcdStatus{Healthy: true})
	for name, c := range map[string]struct {
		others []*node
		want   bool
	}{
		"the only member":               {},
		"both others are down":          {others: []*node{down, down}, want: true},
		"it would make a quorum of two": {others: []*node{down, answering}},
		"the others have a quorum":      {others: []*node{up, up}},
	} {
		restarted := voter(nil)
		if got := quorumLostElsewhere(restarted, append(c.others, restarted)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestADeletedSeedStaysUntilAnotherMemberHasItsData(t *testing.T) {
	for name, c := range map[string]struct {
		stage stage
		other nodeState
		stays bool
	}{
		"before the data is replaced": {stage: gathering},
		"no other member":             {stage: starting, stays: true},
		"another member has joined":   {stage: starting, other: nodeState{EtcdVoted: true, Shape: "joined"}},
	} {
		seed := &node{nodeState: &nodeState{EtcdVoted: true}, member: drivers.Member{Leaving: true, Drained: true}}
		seed.member.ID = "seed"
		retainSeed(&restore{Stage: c.stage, Seed: "seed"}, []*node{seed, {nodeState: &c.other}})
		if seed.leaving() == c.stays {
			t.Errorf("%s: leaving is %t", name, seed.leaving())
		}
	}
}

func TestARestoreFailsWhenItsOnlyMemberLosesItsData(t *testing.T) {
	crashLooping := []agentapi.ProcessStatus{{Name: "etcd", Crashes: crashLimit}}
	for name, c := range map[string]struct {
		status *agentapi.Status
		fails  bool
	}{
		"it is starting":           {status: &agentapi.Status{HasEtcdData: true}},
		"its host does not answer": {},
		"its data is gone":         {status: &agentapi.Status{}, fails: true},
		"it is crash-looping":      {status: &agentapi.Status{HasEtcdData: true, Processes: crashLooping}, fails: true},
	} {
		seed := &node{nodeState: &nodeState{EtcdVoted: true}, status: c.status}
		if err := restoredEtcdFailure([]*node{seed}); (err != nil) != c.fails {
			t.Errorf("%s: %v", name, err)
		}
	}
}
