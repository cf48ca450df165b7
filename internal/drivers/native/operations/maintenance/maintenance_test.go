package maintenance

import (
	"testing"

	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestEachStepOfMaintenanceAndOfAReboot(t *testing.T) {
	const maintain, reboot = v1.OperationMaintain, v1.OperationReboot
	out := func(bootID string) fake.Trait {
		return func(n *model.Node) { n.Maintenance, n.Rebooting, n.Status.BootID = true, bootID, "now" }
	}
	w := fake.Worker
	for name, c := range map[string]struct {
		kind                 v1.OperationType
		nodes                model.Nodes
		calls                string
		maintained, finished bool
	}{
		"it is marked before its drain": {maintain, model.Nodes{w("a"), w("b")}, "", true, false},
		"the budget is used up":         {maintain, model.Nodes{w("a"), w("b", out(""))}, "", false, false},
		"a server is down":              {maintain, model.Nodes{w("a"), fake.Server("b", fake.DeadEtcd)}, "", false, false},
		"it is drained":                 {maintain, model.Nodes{w("a", out(""))}, "drain a", true, true},
		"its boot ID is stored first":   {reboot, model.Nodes{w("a", out(""))}, "drain a", true, false},
		"it reboots":                    {reboot, model.Nodes{w("a", out("now"))}, "a: reboot", true, false},
		"it is starting":                {reboot, model.Nodes{w("a", out("before"), fake.Down(nodeconfig.Kubelet))}, "", true, false},
		"it is back":                    {reboot, model.Nodes{w("a", out("before"))}, "", false, true},
	} {
		cluster, calls := fake.Cluster(c.nodes...)
		cluster.Operation = &drivers.Operation{ID: "op", OperationSpec: v1.OperationSpec{Type: c.kind, Machine: "a"}}
		pool := &agents.Pool{Drivers: fake.Drivers(cluster)}
		got, err := Run(t.Context(), cluster, fake.NewClient(calls, "a", "b").API, pool.ReadOnly(cluster))
		finished := len(cluster.State.Finished) > 0
		if err != nil || calls.String() != c.calls || c.nodes[0].Maintenance != c.maintained || finished != c.finished || got.Done() != finished {
			t.Errorf("%s: called %q: %+v: %v", name, calls, got, err)
		}
	}
}
