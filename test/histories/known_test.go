package histories

import (
	"errors"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/history"
)

var threeStacked = history.Shape{ControlPlane: 3}

// knownDeadlocks run in every sample, regardless of which histories the seeds generate.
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
	"the only member loses its data again during a restore": {
		Shape: history.Shape{ControlPlane: 1}, Activity: history.Restore,
		Faults: []history.Fault{{Variant: history.DataDeleted, Steps: 31, Within: time.Minute}},
	},
	"the second member of a restore loses its data just after its promotion": {
		Shape: threeStacked, Activity: history.Restore,
		Faults: []history.Fault{{Variant: history.DataDeleted, Steps: 66, Within: time.Minute, Victim: 1}},
	},
	"the seed of a restore is deleted before it starts": {
		Shape: history.Shape{ControlPlane: 1}, Activity: history.Restore,
		Faults: []history.Fault{{Variant: history.ControlPlaneMachinesDeleted, Steps: 30, Within: time.Minute}},
	},
	"a restore waits for a crashed host and the last API server is deleted": {
		Shape: history.Shape{ControlPlane: 1, Etcd: 3}, Activity: history.Restore,
		Faults: []history.Fault{
			{Variant: history.HostCrashes, Victim: 1},
			{Variant: history.ControlPlaneMachinesDeleted, Steps: 100, Within: time.Minute},
		},
	},
	"a bad etcd flag reaches the last member while etcd has no quorum":                history.Generate(2059),
	"a bad etcd flag comes while one member hangs and another has just been promoted": lateInAReplacement(),
	"a restore goes back to before an upgrade": {
		Shape: threeStacked, Activity: history.RestoreBeforeUpgrade,
	},
}

// lateInAReplacement times its faults so that the quorum rests on a member whose machine has not joined yet.
func lateInAReplacement() history.History {
	h := history.Generate(2120)
	h.Faults[0].Steps, h.Faults[1].Steps = 190, 6
	h.Faults[0].Victim++
	return h
}

func TestKnownDeadlocksEnd(t *testing.T) {
	s := newSimulation(t)
	for name, h := range knownDeadlocks {
		t.Run(name, func(t *testing.T) { s.mustConverge(t, h, 1) })
	}
}

func TestAHistoryFailsIfAFaultDoesNotFire(t *testing.T) {
	h := history.History{
		Shape: history.Shape{ControlPlane: 1}, Activity: history.Idle,
		Faults: []history.Fault{{Variant: history.BadPoolConfig}},
	}
	s := newSimulation(t)
	// A paused pool creates no machine, so none gets the bad config.
	operator := operatorOf(t, s.prepare(t, h.Shape).api)
	pause := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "true"}}}`, v1.AnnotationPaused)
	_, err := operator.API.MachineDeployments(namespace).Patch(t.Context(), history.Name+"-w", types.MergePatchType, pause, metav1.PatchOptions{})
	must(t, err)
	if result := s.play(t, h, 1); !errors.Is(result.err, history.ErrNotFired) {
		t.Errorf("the history has ended with %v\n%s", result.err, result.report)
	}
}
