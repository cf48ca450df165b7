package topology

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/scopetest"
)

const start = `
controlPlane: {replicas: 1, machine: {driver: idle}}
pools: [{name: w, replicas: 2, machine: {driver: idle}}]`

func specOf(f *scopetest.Fixture) effective.Spec {
	return effective.Spec{Declared: &f.Scope.Cluster.Spec, Engine: f.Engine, Desired: &store.Spec{}}
}

// running returns a cluster with the groups of start, whose pool has two Ready machines.
func running(t *testing.T) *scopetest.Fixture {
	f := scopetest.New(t, start)
	s := f.Scope
	_, err := Apply(t.Context(), s, specOf(f), Pace{})
	f.Must(err)
	pool := s.Pools()[0]
	set := &v1.MachineSet{ObjectMeta: scopetest.Meta("set")}
	set.Spec.ClusterName = "a"
	set.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pool, v1.GroupVersion.WithKind("MachineDeployment"))}
	set, err = s.Runtime.MachineSets.Create(t.Context(), set)
	f.Must(err)
	s.State.Initialized = true
	s.State.Members = map[string]store.Member{}
	for _, name := range []string{"w1", "w2"} {
		m := scopetest.Machine(name, v1.RoleWorker)
		m.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, v1.GroupVersion.WithKind("MachineSet"))}
		m.Labels[v1.LabelPool] = "w"
		m.Labels[machinegroup.LabelTemplateHash] = machinegroup.Hash(pool.Spec.Template)
		m.Status.NodeRef, m.Status.Version = &v1.NodeRef{Name: name}, "v1.33.0"
		conditions.Set(&m.Status.Conditions, 1, v1.ConditionNodeReady, true, "Ready", "")
		f.AddMachine(m)
		s.State.Members[name] = store.Member{ID: name, Joined: true}
	}
	return f
}

// groups gives each group as name=replicas, with a star if it has a machine config.
func groups(s *scope.Scope) string {
	var all []string
	add := func(group metav1.Object, replicas *int32, template v1.MachineTemplate) {
		text := fmt.Sprint(strings.TrimPrefix(group.GetName(), "a-"), "=", *replicas)
		if template.Spec.Config != nil {
			text += "*"
		}
		if group.GetDeletionTimestamp() == nil {
			all = append(all, text)
		}
	}
	for _, plane := range s.ControlPlanes() {
		add(plane, plane.Spec.Replicas, plane.Spec.Template)
	}
	for _, pool := range s.Pools() {
		add(pool, pool.Spec.Replicas, pool.Spec.Template)
	}
	return strings.Join(all, " ")
}

func verbs(actions []v1.Action) string {
	var all []string
	for _, action := range actions {
		all = append(all, string(action.Verb))
	}
	return strings.ToLower(strings.Join(all, " "))
}

func TestWhatAnEditPlansAndWhatItWritesNow(t *testing.T) {
	const unchanged = "control-plane=1 w=2"
	pool := func(name string, replicas int, config string) string {
		return fmt.Sprintf("{name: %s, replicas: %d, machine: {driver: idle, config: %s}}", name, replicas, config)
	}
	pools := func(entries ...string) string { return "pools: [" + strings.Join(entries, ", ") + "]" }
	for name, c := range map[string]struct {
		edit                string
		immediate, deferred string
		// free and restrained are the groups afterwards, with no limit and while the gates or the engine set one.
		free, restrained string
		waits            string
	}{
		"nothing":          {"{}", "", "", unchanged, unchanged, ""},
		"more workers":     {pools(pool("w", 3, "null")), "create", "", "control-plane=1 w=3", "control-plane=1 w=3", ""},
		"fewer workers":    {pools(pool("w", 1, "null")), "", "delete", "control-plane=1 w=1", unchanged, ""},
		"a new config":     {pools(pool("w", 3, "{size: 2}")), "", "create replace replace", "control-plane=1 w=3*", unchanged, ""},
		"more members":     {"controlPlane: {replicas: 3}", "", "create", "control-plane=3 w=2", unchanged, ""},
		"a removed pool":   {"pools: null", "", "delete delete", "control-plane=1 w=1", unchanged, "Machines"},
		"a renamed pool":   {pools(pool("x", 2, "null")), "create", "delete delete", unchanged + " x=2", unchanged + " x=2", "PoolCapacity"},
		"moved workers":    {pools(pool("w", 1, "null"), pool("x", 1, "null")), "create", "delete", unchanged + " x=1", unchanged + " x=1", "PoolCapacity"},
		"no control plane": {"controlPlane: null", "", "delete", unchanged, unchanged, "LastControlPlane"},
	} {
		for _, pace := range []Pace{{}, {Held: true}, {EngineBusy: true}} {
			t.Run(fmt.Sprint(name, pace), func(t *testing.T) {
				f := running(t)
				f.Edit(c.edit)
				plan := Plan(f.Scope, specOf(f))
				if verbs(plan.Immediate) != c.immediate || verbs(plan.Deferred) != c.deferred || groups(f.Scope) != unchanged {
					t.Errorf("the plan is %+v, and leaves %s", plan, groups(f.Scope))
				}
				out, err := Apply(t.Context(), f.Scope, specOf(f), pace)
				f.Must(err)
				want := c.restrained
				if pace == (Pace{}) {
					want = c.free
					if got := strings.ReplaceAll(scopetest.Reasons(out), v1.ReasonPoolCapacity, "PoolCapacity"); got != c.waits {
						t.Errorf("it waits for %q", got)
					}
				}
				if got := groups(f.Scope); got != want {
					t.Errorf("the groups are %s, want %s", got, want)
				}
			})
		}
	}
}

func TestNoGroupIsTouchedForASpecThatIsNotResolved(t *testing.T) {
	f := running(t)
	f.Edit("{pools: null, controlPlane: null}")
	spec := specOf(f)
	spec.Desired = nil
	_, err := Apply(t.Context(), f.Scope, spec, Pace{})
	if got := groups(f.Scope); err != nil || got != "control-plane=1 w=2" {
		t.Error(got, err)
	}
}

func TestAnEditDoesNotWaitForEngineWorkThatNeedsIt(t *testing.T) {
	deferred, corrected := limits{deferDisruptive: true}, limits{deferDisruptive: true, allowMachineConfig: true}
	for name, c := range map[string]struct {
		pace     Pace
		replicas int32
		upgrade  v1.UpgradeMethod
		want     limits
		restarts bool
	}{
		"a complete pool":           {Pace{EngineBusy: true}, 2, "", deferred, false},
		"a machine is missing":      {Pace{EngineBusy: true}, 3, "", corrected, false},
		"but a gate is closed":      {Pace{EngineBusy: true, Held: true}, 3, "", deferred, false},
		"an upgrade in place":       {Pace{EngineBusy: true, UpgradingWorkers: true}, 2, "", deferred, false},
		"an upgrade by replacement": {Pace{EngineBusy: true, UpgradingWorkers: true}, 2, v1.UpgradeReplace, limits{}, true},
		"before the workers' turn":  {Pace{EngineBusy: true}, 2, v1.UpgradeReplace, deferred, false},
	} {
		s := running(t).Scope
		s.State.Applied, s.State.Attempt, s.State.NodeVersion = &store.Spec{}, &store.Spec{}, "v1.34.0"
		pool := s.Pools()[0].DeepCopy()
		pool.Spec.Replicas, pool.Spec.Strategy.Upgrade = &c.replicas, c.upgrade
		if got := c.pace.limits(s, pool); got != c.want {
			t.Errorf("%s: %+v", name, got)
		}
		if first, second := c.pace.restartForUpgrade(s, pool), c.pace.restartForUpgrade(s, pool); first != c.restarts || second {
			t.Errorf("%s: it restarts the pool: %v, and again: %v", name, first, second)
		}
	}
}
