package workers

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestADrainEndsOnlyWhenItMay(t *testing.T) {
	for name, c := range map[string]struct {
		budget        drivers.Budget
		node          string
		reason, calls string
	}{
		"a pod is in the way":   {drivers.Budget{}, "w", "DrainBlocked", "drain w"},
		"its time is up":        {drivers.Budget{DrainTimeout: time.Minute}, "w", "", "drain w"},
		"a hook comes first":    {drivers.Budget{Hooks: []string{"backup"}}, "w", "LifecycleHook", ""},
		"it is not to be done":  {drivers.Budget{NoDrain: true}, "w", "", ""},
		"the Node is not there": {drivers.Budget{}, "other", "", ""},
	} {
		n, calls := fake.Worker("w"), &fake.Calls{}
		n.Member.Budget, n.DrainSince = c.budget, fake.Now.Add(-time.Hour)
		client := fake.NewClient(calls, c.node)
		client.Pods = []workload.Obstacle{{Pod: "shop/db"}}
		obstacle := Drain(t.Context(), client.API, n, fake.Now)
		if obstacle.Wait.Reason != c.reason || obstacle.Exists() != (c.reason != "") || calls.String() != c.calls {
			t.Errorf("%s: called %q: %+v", name, calls, obstacle)
		}
	}
}

func TestOnlySlipwaysOwnCordonIsLiftedAndOnlyWithTheNewKubelet(t *testing.T) {
	for name, c := range map[string]struct {
		byPerson       bool
		version        string
		done, cordoned bool
	}{
		"it is ready":            {false, fake.Version, true, false},
		"its kubelet is the old": {false, "v1.34.0", false, true},
		"a person cordoned it":   {true, fake.Version, true, true},
	} {
		n, client := fake.Worker("w"), fake.NewClient(&fake.Calls{}, "w")
		spec := &client.Registered["w"].Spec
		spec.Unschedulable = c.byPerson
		Drain(t.Context(), client.API, n, fake.Now)
		if done := Uncordon(t.Context(), client.API, n, c.version); done != c.done || spec.Unschedulable != c.cordoned {
			t.Errorf("%s: done is %t, and cordoned %t", name, done, spec.Unschedulable)
		}
	}
}

func TestAKubeletWithoutItsNodeIsRestartedOnceAMinuteAtMost(t *testing.T) {
	for name, c := range map[string]struct {
		node     *model.Node
		restarts []int
		calls    string
	}{
		"its Node was deleted":  {fake.Worker("w"), []int{1, 1, 2, 2}, "delete Node w"},
		"it never had one":      {fake.Worker("w", fake.Joining), []int{0, 0, 1, 1}, ""},
		"its kubelet is down":   {fake.Worker("w", fake.Down(nodeconfig.Kubelet)), []int{0, 0, 0, 0}, ""},
		"it is being deleted":   {fake.Worker("w", fake.Deleted), []int{0, 0, 0, 0}, ""},
		"its Node still exists": {fake.Worker("registered"), []int{0, 0, 0, 0}, ""},
	} {
		calls := &fake.Calls{}
		client := fake.NewClient(calls, "registered")
		var got []int
		for step := range 4 {
			missing, _ := FindUnregistered(t.Context(), client.API, model.Nodes{c.node})
			for _, n := range missing {
				Reregister(t.Context(), client.API, n, fake.Now.Add(time.Duration(step)*30*time.Second))
			}
			got = append(got, c.node.KubeletRestarts)
		}
		if !slices.Equal(got, c.restarts) || calls.String() != c.calls {
			t.Errorf("%s: restarts %v, called %q", name, got, calls)
		}
	}
}

func TestANodeWithoutPodAddressesIsBlamedOnTheRangeOnlyIfThatIsUsedUp(t *testing.T) {
	for cidr, want := range map[string]string{"10.10.0.0/23": reasonPodRangeExhausted, "10.10.0.0/22": ReasonNodeNotReady} {
		nodes := map[string]*corev1.Node{"new": {}}
		for i := range 2 {
			nodes[fmt.Sprint(i)] = &corev1.Node{Spec: corev1.NodeSpec{PodCIDR: fmt.Sprintf("10.10.%d.0/24", i)}}
		}
		wait := Fault(fake.Worker("new"), nodes["new"], PodRangeOf(v1.Network{PodCIDRs: []string{cidr}}, nodes))
		if wait.Reason != want || wait.NeedsAttention != (want == reasonPodRangeExhausted) || wait.Machine != "new" {
			t.Errorf("%s: %+v", cidr, wait)
		}
	}
}
