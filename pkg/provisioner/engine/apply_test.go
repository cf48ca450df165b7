package engine

import (
	"errors"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/scopetest"
)

// applied returns a cluster that runs specA on one machine.
func applied(t *testing.T) *scopetest.Fixture {
	f := scopetest.New(t, "{}")
	f.AddMachine(scopetest.Machine("m", v1.RoleEtcd, v1.RoleControlPlane))
	state := f.Scope.State
	state.Applied, state.Exists, state.Initialized = specA, true, true
	state.Members = map[string]store.Member{"m": {ID: "m", Joined: true}}
	state.Membership = MembershipHash(&state.State, clientOf(f).Members)
	return f
}

func clientOf(f *scopetest.Fixture) Client {
	return Client{Scope: f.Scope, Engine: f.Engine, Members: Members(f.Scope, &f.Scope.Cluster.Spec)}
}

func run(t *testing.T, f *scopetest.Fixture, desired *store.Spec) (Result, scope.Outcome) {
	t.Helper()
	in := Input{Client: clientOf(f), Goal: Goal{State: &f.Scope.State.State, Desired: desired, Now: now}, Declared: &f.Scope.Cluster.Spec}
	result, out, err := Apply(t.Context(), in, &Memory{})
	f.Must(err)
	return result, out
}

func stored(t *testing.T, f *scopetest.Fixture) *store.Record {
	state, err := f.Scope.Store.Load(t.Context(), "test", "a")
	f.Must(err)
	return state
}

func TestWhatIsStoredAroundAnUpdate(t *testing.T) {
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		result           drivers.Result
		err              error
		applied, failure string
		waits            string
		requeue          time.Duration
	}{
		"done":      {applied: "b", requeue: time.Millisecond},
		"under way": {result: drivers.Result{Progress: drivers.Wait(time.Minute, "etcd")}, applied: "a", waits: "Engine", requeue: time.Minute},
		"throttled": {err: drivers.RetryAfter(time.Hour, broken), applied: "a", waits: "Engine", requeue: time.Hour},
		"failed":    {err: broken, applied: "a", failure: "UpdateFailed", requeue: scope.SpecBackoff},
		"refused":   {err: drivers.InvalidConfig(broken), applied: "a", failure: v1.ReasonInvalidConfiguration},
		"one member fails": {
			result:  drivers.Result{Members: map[string]drivers.MemberResult{"m": {Err: broken}}},
			applied: "b", waits: "Members", requeue: time.Millisecond,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := applied(t)
			f.Engine.Result, f.Engine.Err = c.result, c.err
			f.Engine.Result.State = []byte(`"new"`)
			f.Engine.OnCall = func() {
				if before := stored(t, f); before.Attempt == nil || before.Membership != "" {
					t.Errorf("the engine is called with the stored state %+v", before.State)
				}
			}
			_, out := run(t, f, specB)
			state, failure := stored(t, f), ""
			if state.Failure != nil {
				failure = state.Failure.Reason
			}
			if state.Applied.Hash != c.applied || failure != c.failure || string(state.Engine) != `"new"` || (state.Membership != "") != (name == "done") {
				t.Errorf("stored %+v", state.State)
			}
			if scopetest.Reasons(out) != c.waits || out.RequeueAfter != c.requeue || f.Engine.Last.Fallback {
				t.Errorf("outcome %+v, fallback %v", out, f.Engine.Last.Fallback)
			}
		})
	}
}

func TestAWaitForAFailedChangeOfMembersCarriesItsFailure(t *testing.T) {
	f := applied(t)
	state := f.Scope.State
	state.Membership, state.Attempt, state.Failure = "", specB, &store.Failure{Hash: "b"}
	f.Engine.Err = errors.New("broken")
	for range 2 {
		_, out := run(t, f, specB)
		if len(out.Waits) != 1 || out.Waits[0].Failure != state.MembershipFailure || out.RequeueAfter != scope.SpecBackoff {
			t.Errorf("outcome %+v", out)
		}
	}
	if len(f.Engine.Calls) != 1 || !f.Engine.Last.Fallback {
		t.Errorf("calls %v, fallback %v", f.Engine.Calls, f.Engine.Last.Fallback)
	}
}

func TestADeletedMachineIsReleasedOnlyOnceItHasLeft(t *testing.T) {
	for name, c := range map[string]struct {
		drained  bool
		result   drivers.MemberResult
		reported bool
		released bool
	}{
		"it has left":               {true, drivers.MemberResult{Left: true}, true, true},
		"it is leaving":             {true, drivers.MemberResult{WaitingFor: "etcd"}, true, false},
		"it fails to leave":         {true, drivers.MemberResult{Err: errors.New("broken")}, true, false},
		"the engine has no members": {true, drivers.MemberResult{}, false, true},
		"it is not drained":         {false, drivers.MemberResult{}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := applied(t)
			m := scopetest.Machine("w", v1.RoleWorker)
			conditions.Set(&m.Status.Conditions, 1, v1.ConditionDrained, c.drained, "Test", "")
			f.Must(f.Scope.Runtime.Machines.Delete(t.Context(), f.AddMachine(m), metav1.DeletePropagationBackground))
			f.Scope.State.Members["w"] = store.Member{ID: "w", Joined: true}
			if c.reported {
				f.Engine.Result.Members = map[string]drivers.MemberResult{"w": c.result}
			}
			result, _ := run(t, f, specA)
			f.Must(ReleaseLeavers(t.Context(), f.Scope))
			m, _ = f.Scope.Runtime.Machines.Get("test", "w")
			if (len(m.Spec.LifecycleHooks.PreTerminate) == 0) != c.released || (len(result.Members) == 1) != c.released {
				t.Errorf("hooks %v, members %v", m.Spec.LifecycleHooks, result.Members)
			}
		})
	}
}

func TestANewClusterWaitsForTheRolesThatItsEngineRequires(t *testing.T) {
	type roles = []v1.Role
	for name, c := range map[string]struct {
		required, has roles
		want          string
	}{
		"no control plane":       {nil, roles{v1.RoleWorker}, "machines with the roles etcd and controlplane"},
		"no etcd":                {nil, roles{v1.RoleControlPlane}, "a machine with the role etcd"},
		"both":                   {nil, roles{v1.RoleEtcd, v1.RoleControlPlane}, ""},
		"a hosted control plane": {roles{v1.RoleWorker}, roles{v1.RoleWorker}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := scopetest.New(t, "{}")
			f.Engine.Description.RequiredRoles = c.required
			f.AddMachine(scopetest.Machine("m", c.has...))
			_, out := run(t, f, specA)
			got := ""
			if out.LacksPrerequisite() {
				got = out.Waits[0].What
			}
			if got != c.want || slices.Contains(f.Engine.Calls, "Create") != (c.want == "") {
				t.Errorf("it waits for %q after the calls %v", got, f.Engine.Calls)
			}
		})
	}
}

func TestWhenMaintenanceIsDueAgain(t *testing.T) {
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		result drivers.Result
		err    error
		after  time.Duration
		waits  string
	}{
		"done":            {after: maintainEvery},
		"the engine asks": {result: drivers.Result{MaintainAfter: time.Minute}, after: time.Minute},
		"but not later":   {result: drivers.Result{MaintainAfter: time.Hour}, after: maintainEvery},
		"under way":       {result: drivers.Result{Progress: drivers.Wait(0, "a node")}, after: time.Second, waits: "Maintenance"},
		"throttled":       {err: drivers.RetryAfter(time.Hour, broken), after: time.Hour},
		"failed":          {err: drivers.InvalidConfig(broken), after: scope.SpecBackoff, waits: "Maintenance"},
	} {
		f := applied(t)
		f.Engine.Result, f.Engine.Err = c.result, c.err
		_, out := run(t, f, specA)
		if out.RequeueAfter != c.after || scopetest.Reasons(out) != c.waits || f.Scope.State.Failure != nil {
			t.Errorf("%s: %+v", name, out)
		}
	}
}

func TestThePhaseOfAnOperationFollowsTheEngine(t *testing.T) {
	broken, waiting := errors.New("broken"), drivers.Wait(0, "a node")
	for name, c := range map[string]struct {
		result drivers.Result
		err    error
		phase  v1.OperationPhase
		waits  string
	}{
		"done":      {phase: v1.OperationSucceeded},
		"under way": {result: drivers.Result{Progress: waiting}, phase: v1.OperationRunning, waits: "Engine"},
		"held":      {result: drivers.Result{Progress: waiting, Held: true}, phase: v1.OperationHeld, waits: "Engine"},
		"failing":   {err: broken, phase: v1.OperationRunning, waits: "OperationFailed"},
		"refused":   {err: drivers.InvalidConfig(broken), phase: v1.OperationFailed},
	} {
		f := applied(t)
		f.Engine.Result, f.Engine.Err = c.result, c.err
		operations := f.Scope.Runtime.Operations
		rotate := &v1.Operation{ObjectMeta: scopetest.Meta("o"), Spec: v1.OperationSpec{ClusterName: "a", Type: v1.OperationRotate}}
		_, err := operations.Create(t.Context(), rotate)
		f.Must(err)
		_, out := run(t, f, specB)
		o, _ := operations.Get("test", "o")
		if o.Status.Phase != c.phase || scopetest.Reasons(out) != c.waits || !slices.Equal(f.Engine.Calls, []string{"Operate"}) {
			t.Errorf("%s: %+v, outcome %+v, calls %v", name, o.Status, out, f.Engine.Calls)
		}
	}
}

func TestARateLimitIsNoProblemWhileTheLastObservationIsFresh(t *testing.T) {
	throttled := drivers.RetryAfter(time.Second, errors.New("slow down"))
	for name, c := range map[string]struct {
		err     error
		later   time.Duration
		healthy bool
	}{
		"fresh":         {throttled, time.Minute, true},
		"stale":         {throttled, staleAfter, false},
		"another error": {errors.New("broken"), 0, false},
	} {
		f, memory := applied(t), &Memory{}
		f.Engine.Observation.AllSnapshots = true
		Observe(t.Context(), clientOf(f), memory)
		f.Scope.Now = now.Add(c.later)
		f.Engine.Observation, f.Engine.Err = drivers.Observation{}, c.err
		// An old list of snapshots would have newer EtcdSnapshots deleted.
		if health, _ := Observe(t.Context(), clientOf(f), memory); health.Healthy() != c.healthy || health.Poll != nil || health.Observation.AllSnapshots {
			t.Errorf("%s: %+v", name, health.Observation)
		}
	}
}
