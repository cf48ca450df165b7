package machinegroup

import (
	"context"
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"slipway.dev/slipway/internal/drivers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/stubapi"
)

var now = time.Unix(1e9, 0)

type stubDriver struct {
	drivers.MachineDriver
	ownHosts bool
	state    string
	err      error
}

func (d *stubDriver) Info() drivers.Info { return drivers.Info{Name: "ec2", OwnHosts: d.ownHosts} }

func (d *stubDriver) Get(context.Context, drivers.Machine) (drivers.Instance, error) {
	return drivers.Instance{State: d.state}, d.err
}

func TestAMachineIsReplacedOnlyWhenNothingExplainsItsFailure(t *testing.T) {
	type setup struct {
		*Remediator
		driver *stubDriver
	}
	editPlugin := func(s setup, from, to v1.NetworkPlugin) {
		s.Cluster.Status.AppliedNetworkPlugin, s.Cluster.Spec.Network.Plugin = from, to
	}
	for name, c := range map[string]struct {
		edit     func(setup)
		replaced bool
	}{
		"its instance is running":    {func(setup) {}, true},
		"its instance is gone":       {func(s setup) { s.driver.err = drivers.ErrNotFound }, true},
		"its instance is stopped":    {func(s setup) { s.driver.state = drivers.StateStopped }, false},
		"the driver cannot tell":     {func(s setup) { s.driver.err = errors.New("timeout") }, false},
		"the check is disabled":      {func(s setup) { s.Check = &v1.HealthCheck{Enabled: new(false)} }, false},
		"it is the user's own host":  {func(s setup) { s.driver.ownHosts = true }, false},
		"an own host, with a check":  {func(s setup) { s.driver.ownHosts, s.Check = true, &v1.HealthCheck{Enabled: new(true)} }, true},
		"the cluster is not created": {func(s setup) { s.Cluster.Status.Conditions = nil }, false},
		"a restore is running":       {func(s setup) { s.Cluster.Status.Operation = v1.OperationRestore }, false},
		"there is no network plugin": {func(s setup) { s.Cluster.Spec.Network.Plugin = v1.NetworkNone }, false},
		"an edit to builtin fails":   {func(s setup) { editPlugin(s, v1.NetworkNone, v1.NetworkBuiltin) }, false},
		"an edit to none fails":      {func(s setup) { editPlugin(s, v1.NetworkBuiltin, v1.NetworkNone) }, true},
		"it is restarting in place":  {func(s setup) { s.Cluster.Status.Members = []v1.MemberStatus{{Name: "m", Restarting: true}} }, false},
	} {
		t.Run(name, func(t *testing.T) {
			m := &v1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "m"}, Spec: testTemplate().Spec}
			m.Spec.ProviderID = "ec2://m"
			env := Env{Runtime: stubapi.Runtime(t, stubapi.Objects{"machines/m": m}), Drivers: drivers.NewRegistry(), Clock: clocktesting.NewFakePassiveClock(now)}
			if _, err := env.Machines.Fetch(t.Context(), "team", "m"); err != nil {
				t.Fatal(err)
			}
			cluster := &v1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team"}}
			cluster.Status.Conditions = []metav1.Condition{{Type: v1.ConditionProvisioned, Status: metav1.ConditionTrue}}
			s := setup{&Remediator{Env: env, Cluster: cluster, Owner: &metav1.ObjectMeta{}, Template: testTemplate()}, &stubDriver{}}
			c.edit(s)
			env.Drivers.AddMachineDriver(s.driver)
			verdict := s.Judge(t.Context(), []rollout.Machine{{Name: "m", Joined: true, Since: now.Add(-time.Hour)}})
			if (len(verdict.Replace) > 0) != c.replaced {
				t.Errorf("got %+v", verdict)
			}
		})
	}
}

func TestFailedReplacementsAreCountedUntilOneSucceedsOrTheTemplateChanges(t *testing.T) {
	for name, c := range map[string]struct {
		zone  string
		ready rollout.Machine
		want  int
	}{
		"an older machine is Ready": {"a", rollout.Machine{Ready: true, Created: now.Add(-time.Hour)}, 2},
		"a new machine is Ready":    {"a", rollout.Machine{Ready: true, Created: now}, 0},
		"the template has changed":  {"b", rollout.Machine{}, 0},
	} {
		r := Remediator{Env: Env{Clock: clocktesting.NewFakePassiveClock(now)}, Owner: &metav1.ObjectMeta{}, Template: testTemplate()}
		neverJoined := []rollout.Replacement{{}}
		r.Record(nil, neverJoined)
		r.Record(nil, neverJoined)
		r.Template.Spec.Zone = c.zone
		r.Record([]rollout.Machine{c.ready}, nil)
		if got := r.retries().Count; got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
