package histories

import (
	"testing"
	"time"

	"slipway.dev/slipway/internal/testing/history"
)

var threeStacked = history.Shape{ControlPlane: 3}

// knownDeadlocks run in every sample, whatever histories the seeds stand for.
var knownDeadlocks = map[string]history.History{
	"all control-plane Machines are deleted at once": {
		Shape: threeStacked, Activity: history.Idle,
		Faults: []history.Fault{{Variant: history.ControlPlaneMachinesDeleted}},
	},
	"a Machine is deleted after its etcd data": {
		Shape: threeStacked, Activity: history.Idle,
		Faults: []history.Fault{{Variant: history.DataDeleted}, {Variant: history.EtcdMachineDeleted, Steps: 100, Within: time.Minute}},
	},
	"one member is corrupt and another's Node is deleted": {
		Shape: threeStacked, Activity: history.Idle,
		Faults: []history.Fault{{Variant: history.DataCorrupted}, {Variant: history.ControlPlaneNodeDeleted, Victim: 1}},
	},
	"a machine config is corrected during an upgrade by replacement": {
		Shape: history.Shape{ControlPlane: 1}, ReplaceWorkers: true, Activity: history.Upgrade,
		Faults: []history.Fault{{Variant: history.BadPoolConfig, Lasts: time.Minute}},
	},
	"a restore goes back to before an upgrade": {
		Shape: threeStacked, Activity: history.RestoreBeforeUpgrade,
	},
}

func TestKnownDeadlocksEnd(t *testing.T) {
	s := newSimulation(t)
	for name, h := range knownDeadlocks {
		t.Run(name, func(t *testing.T) { s.play(t, h, 1) })
	}
}
