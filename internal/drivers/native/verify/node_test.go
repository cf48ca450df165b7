package verify

import (
	"slices"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestAChangedProcessIsCrashLoopingAtItsThirdPID(t *testing.T) {
	for changed, want := range map[string]string{nodeconfig.Kubelet: nodeconfig.Kubelet, nodeconfig.KubeProxy: ""} {
		n := fake.Worker("w", fake.Outdated)
		n.Definitions = map[string]string{changed: "old"}
		change := &Change{Verification: &model.Verification{}}
		var got []string
		for _, pid := range []int{1, 1, 0, 2, 3} {
			n.Status.Processes[0].PID = pid
			got = append(got, change.crashLooping(n))
		}
		if !slices.Equal(got, []string{"", "", "", "", want}) {
			t.Errorf("%s has changed: %q", changed, got)
		}
	}
}

func TestOneMachineIsVerifiedAtATimeAndOfTheWorkersOnlyTheFirst(t *testing.T) {
	for name, c := range map[string]struct {
		node     *model.Node
		verified bool
	}{
		"a second worker":         {fake.Worker("b", fake.Outdated), true},
		"a server beside another": {fake.Server("b", fake.Outdated), false},
	} {
		cluster, _ := fake.Cluster(fake.Server("a", func(n *model.Node) { n.Shape = model.Restarting }), c.node)
		change := Prober{Cluster: cluster}.Change()
		change.Required, change.Step, change.Stage.Worker = RoutineChecks, "machine a", true
		if verified, _ := change.VerifyNode(t.Context(), c.node); verified != c.verified || change.Pending != verified || c.node.Pending() == verified {
			t.Errorf("%s: verified is %t: %+v", name, verified, c.node.Result)
		}
	}
}
