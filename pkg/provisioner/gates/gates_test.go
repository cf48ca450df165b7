package gates

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/store"
)

func TestGatesHoldOnlyDisruptiveWork(t *testing.T) {
	const approve, window = "`slipway approve a hash -n test`", "the maintenance window that opens Mon 7 Jan 22:00 UTC"
	noon := time.Date(2030, time.January, 7, 12, 0, 0, 0, time.UTC)
	from := func(start string) *v1.Maintenance {
		return &v1.Maintenance{Windows: []v1.Window{{Start: start, Duration: metav1.Duration{Duration: 2 * time.Hour}}}}
	}
	create, replace := v1.Action{Verb: v1.VerbCreate}, v1.Action{Verb: v1.VerbReplace, Disruptive: true}
	unguard := v1.Action{Verb: v1.VerbUnguard, Disruptive: true}
	for name, c := range map[string]struct {
		action   v1.Action
		approved bool
		windows  *v1.Maintenance
		want     string
	}{
		"not disruptive":              {create, false, from("22:00"), ""},
		"no gate":                     {replace, true, nil, ""},
		"not approved":                {replace, false, nil, approve},
		"inside a window":             {replace, true, from("11:00"), ""},
		"outside a window":            {replace, true, from("22:00"), window},
		"both":                        {replace, false, from("22:00"), approve + ", and then " + window},
		"a lost guard needs approval": {unguard, false, from("22:00"), approve},
		"and no window":               {unguard, true, from("22:00"), ""},
	} {
		in := Input{Namespace: "test", Name: "a", PlanHash: "hash", Approved: c.approved, Maintenance: c.windows, Now: noon}
		if got := Hold(in, []v1.Action{create, c.action}); got != c.want {
			t.Errorf("%s: %q", name, got)
		}
	}
}

// approvedChange is an upgrade that also drops deletionProtection.
func approvedChange() Change {
	cluster := &v1.Cluster{Spec: v1.ClusterSpec{Approval: v1.ApprovalManual}}
	applied := store.Guards{Guards: v1.Guards{Approval: v1.ApprovalManual, DeletionProtection: true}}
	desired := &store.Spec{Target: "v1.35.0", Config: drivers.Configuration{Version: "v1.34.0"}}
	c := Change{cluster, &store.State{Applied: &store.Spec{}, Guards: &applied}, effective.Spec{Declared: &cluster.Spec, Desired: desired}}
	cluster.Annotations = map[string]string{v1.AnnotationApprovedPlan: c.planHash()}
	return c
}

func TestAnApprovalCoversAllStepsOfOneChangeAndNoOther(t *testing.T) {
	no, yes := func() bool { return false }, func() bool { return true }
	for name, c := range map[string]struct {
		then     func(Change)
		approved bool
	}{
		"the next step":       {func(c Change) { *c.Spec.Desired = store.Spec{Config: drivers.Configuration{Version: "v1.35.0"}} }, true},
		"the guard is lifted": {func(c Change) { c.RecordGuards(no); c.ExpireApproval(no) }, true},
		"it is carried out":   {func(c Change) { c.RecordGuards(yes); c.ExpireApproval(yes) }, false},
		"another version":     {func(c Change) { c.Spec.Desired.Target = "v1.36.0" }, false},
		"another pool":        {func(c Change) { c.Spec.Declared.Pools = []v1.Pool{{Name: "w"}} }, false},
		"another lost guard":  {func(c Change) { c.Cluster.Spec.Approval = "" }, false},
	} {
		change := approvedChange()
		c.then(change)
		if change.Approved() != c.approved {
			t.Errorf("%s: approved is %v", name, !c.approved)
		}
	}
}

func TestOnlyAnApprovalLiftsAGuardUnderManualApproval(t *testing.T) {
	for _, approved := range []bool{true, false} {
		change := approvedChange()
		if !approved {
			change.Cluster.Annotations = nil
		}
		change.RecordGuards(func() bool { return true })
		if change.State.Guards.DeletionProtection == approved || change.Cluster.Status.AppliedGuards.DeletionProtection == approved {
			t.Errorf("approved is %v, and the guards are %+v", approved, change.State.Guards)
		}
	}
}
