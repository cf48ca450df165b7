package engine

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/scopetest"
)

var (
	now                 = scopetest.Now
	specA, specB, specC = &store.Spec{Hash: "a"}, &store.Spec{Hash: "b"}, &store.Spec{Hash: "c"}
	backingOffB         = &store.Failure{Hash: "b", NextRetry: now.Add(time.Second)}
	retryingB           = &store.Failure{Hash: "b", NextRetry: now}
)

func TestTheNextCallToTheEngine(t *testing.T) {
	type state = store.State
	for name, c := range map[string]struct {
		state      state
		desired    *store.Spec
		held       bool
		membership string
		call       call
		spec       *store.Spec
	}{
		"a new cluster":                  {desired: specA, call: callFirstApply, spec: specA},
		"a new one that is unresolved":   {call: callForgetLeavers},
		"a new one that backs off":       {state: state{Attempt: specB, Failure: backingOffB}, desired: specB, call: callForgetLeavers},
		"one that has begun to get data": {state: state{Attempt: specB, Initialized: true}, desired: specB, call: callApply, spec: specB},
		"and has then failed":            {state: state{Attempt: specB, Initialized: true, Failure: backingOffB}, desired: specB, call: callNothing},
		"nothing new":                    {state: state{Applied: specA}, desired: specA, call: callMaintain, spec: specA},
		"new members":                    {state: state{Applied: specA}, desired: specA, membership: "new", call: callMembers, spec: specA},
		"an edit":                        {state: state{Applied: specA}, desired: specB, membership: "new", call: callApply, spec: specB},
		"a held edit":                    {state: state{Applied: specA}, desired: specB, held: true, membership: "new", call: callMembers, spec: specA},
		"an edit during an operation":    {state: state{Applied: specA, Busy: v1.OperationRotate}, desired: specB, call: callMembers, spec: specA},
		"a rollback does real work":      {state: state{Applied: specA, Attempt: specB}, desired: specA, call: callApply, spec: specA},
		"begun work outlasts a hold":     {state: state{Applied: specA, Attempt: specB}, desired: specC, held: true, call: callApply, spec: specB},
		"and a spec that is unresolved":  {state: state{Applied: specA, Attempt: specB}, call: callApply, spec: specB},
		"unless it has failed":           {state: state{Applied: specA, Attempt: specB, Failure: retryingB}, call: callMaintain, spec: specA},
		"a failed spec backs off":        {state: state{Applied: specA, Attempt: specB, Failure: backingOffB}, desired: specB, call: callMaintain, spec: specA},
		"and is then tried again":        {state: state{Applied: specA, Attempt: specB, Failure: retryingB}, desired: specB, call: callApply, spec: specB},
		"a correction is tried at once":  {state: state{Applied: specA, Attempt: specB, Failure: backingOffB}, desired: specC, call: callApply, spec: specC},
	} {
		goal := Goal{State: &c.state, Desired: c.desired, Held: c.held, Now: now}
		if call, spec := goal.nextCall(c.membership, drivers.MachinesRequired); call != c.call || spec != c.spec {
			t.Errorf("%s: %s with %+v", name, call, spec)
		}
	}
}

func TestAProvidersClusterIsMaintainedAlthoughItsFirstSpecHasFailed(t *testing.T) {
	state := &store.State{Attempt: specB, Initialized: true, Failure: backingOffB, Access: &store.Access{}}
	if call, _ := (Goal{State: state, Desired: specB, Now: now}).nextCall("", drivers.MachinesNone); call != callMaintain {
		t.Error(call)
	}
}

func operation(name string, kind v1.OperationType, phase v1.OperationPhase, age time.Duration) *v1.Operation {
	meta := metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(now.Add(-age))}
	return &v1.Operation{ObjectMeta: meta, Spec: v1.OperationSpec{Type: kind}, Status: v1.OperationStatus{Phase: phase}}
}

func TestWhoseTurnItIsAmongOperations(t *testing.T) {
	older, newer := operation("older", v1.OperationRotate, "", time.Hour), operation("newer", v1.OperationRotate, "", time.Minute)
	running := operation("running", v1.OperationRotate, v1.OperationRunning, 0)
	finished := operation("finished", v1.OperationRotate, v1.OperationSucceeded, 2*time.Hour)
	stuck, restore := operation("stuck", v1.OperationRestore, v1.OperationRunning, time.Hour), operation("restore", v1.OperationRestore, "", 0)
	reboot := operation("reboot", v1.OperationReboot, "", 0)
	reboot.Spec.Machine = "m"
	idle, changing := store.State{Applied: specA, Initialized: true}, store.State{Applied: specA, Attempt: specB, Initialized: true}
	type list = []*v1.Operation
	for name, c := range map[string]struct {
		state    store.State
		window   string
		all      list
		next     *v1.Operation
		obstacle string
	}{
		"the oldest":                    {idle, "", list{newer, finished, older}, older, "the operation older"},
		"one that has begun":            {idle, "", list{older, running}, running, "the operation running"},
		"the newest restore":            {changing, "", list{running, restore, stuck}, restore, "the operation restore"},
		"a restore without state":       {store.State{Initialized: true}, "", list{restore}, restore, "the operation restore"},
		"no restore of a new cluster":   {store.State{}, "", list{restore}, nil, "the cluster to be created"},
		"a change goes first":           {changing, "", list{older}, nil, "the change that has begun"},
		"unless the operation was":      {changing, "", list{running}, running, "the operation running"},
		"a change waits for its window": {changing, "tonight", list{older}, nil, "an unfinished change, which is held until tonight"},
		"but a machine's work does not": {changing, "tonight", list{reboot}, reboot, "the operation reboot"},
	} {
		goal := Goal{State: &c.state, Desired: specB, ClosedWindow: c.window, Now: now}
		if next, obstacle := goal.nextOperation(queue(slices.Clone(c.all))); next != c.next || obstacle != c.obstacle {
			t.Errorf("%s: %v, and the others wait for %q", name, next, obstacle)
		}
	}
}

func TestWhatARestoreTakesFromTheDesiredSpec(t *testing.T) {
	restore := operation("restore", v1.OperationRestore, v1.OperationRunning, 0)
	edited := &store.Spec{Hash: "b", Config: drivers.Configuration{Version: "v2", Files: []drivers.File{{Path: "/new"}}}}
	edited.Config.Snapshots.Key = "new"
	for name, c := range map[string]struct {
		// failed is the key of the Operation's last failure.
		failed      string
		unstarted   bool
		held        bool
		specFailure *store.Failure
		desired     *store.Spec
		// bucket and nodes say which settings are those of the desired spec.
		bucket, nodes bool
	}{
		"it has not failed":      {desired: edited, bucket: true},
		"edited since it failed": {failed: "restore/a", desired: edited, bucket: true, nodes: true},
		"edited before":          {failed: "restore/b", desired: edited, bucket: true},
		"the edit is held":       {failed: "restore/a", desired: edited, held: true, bucket: true},
		"the edit has failed":    {failed: "restore/a", desired: edited, specFailure: retryingB, bucket: true},
		"the edit is unresolved": {failed: "restore/a"},
		"another restore failed": {failed: "other/a", desired: edited, bucket: true},
		"nothing is stopped":     {failed: "restore/a", desired: edited, unstarted: true, bucket: true},
	} {
		state := &store.State{Applied: &store.Spec{Hash: "a", Config: drivers.Configuration{Version: "v1"}}, Failure: c.specFailure}
		if !c.unstarted {
			state.Busy = v1.OperationRestore
		}
		if c.failed != "" {
			state.OperationFailure = &store.Failure{Hash: c.failed}
		}
		ops := operations{caller: &caller{goal: Goal{State: state, Desired: c.desired, Held: c.held, Now: now}}}
		spec, _ := ops.chooseSpec(restore)
		if (spec.Config.Snapshots.Key == "new") != c.bucket || (len(spec.Config.Files) == 1) != c.nodes || spec.Config.Version != "v1" {
			t.Errorf("%s: it runs with %+v", name, spec)
		}
		applied := state.Applied
		if (len(applied.Config.Files) == 1) != c.nodes || (applied.Hash != "a") != c.nodes || applied.Hash == "b" || applied.Config.Snapshots.Key != "" {
			t.Errorf("%s: the applied spec is %+v", name, applied)
		}
		if backsOff := c.failed != "" && !c.nodes; (state.OperationFailure != nil) != backsOff {
			t.Errorf("%s: the failure is %+v", name, state.OperationFailure)
		}
	}
}

func TestARetryDoesNotBringBackASpecThatWasGivenUp(t *testing.T) {
	for desired, cleared := range map[*store.Spec]bool{specB: true, specA: false, nil: false} {
		state := &store.State{Failure: backingOffB, Addons: &store.Addons{RolledBack: specB.Hash}}
		if ClearFailures(state, desired) != cleared || (state.Failure == nil) != cleared || (state.Addons.RolledBack == "") != cleared {
			t.Errorf("with %v the failure is %v, and the add-ons are %+v", desired, state.Failure, state.Addons)
		}
	}
}
