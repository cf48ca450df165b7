package native

import (
	"context"
	"errors"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/verify"
	fake "slipway.dev/slipway/test/support/nativefake"
)

func TestAStepEndsAtThePhaseThatFailsOrEndsIt(t *testing.T) {
	var ran []string
	named := func(name string, out model.Outcome, err error) phase {
		return phase{name: name, run: func(context.Context, *step, model.Outcome) (model.Outcome, error) {
			ran = append(ran, name)
			out.Wait(name)
			return out, err
		}}
	}
	last := named("last", model.Outcome{}, nil)
	skipped := named("skipped", model.Outcome{}, nil)
	skipped.when = maintaining
	deciding := func(version string) phase {
		return storeFirst("decide", phase{run: set(func(c *model.Cluster) { c.State.Version = version })})
	}
	for name, c := range map[string]struct {
		first      phase
		ran, waits string
	}{
		"a wait":                   {named("first", model.Outcome{}, nil), "first last", "first"},
		"the end of the step":      {named("first", model.Outcome{EndStep: true}, nil), "first", "first"},
		"an error":                 {named("first", model.Outcome{}, errors.New("no")), "first", "first"},
		"a phase without work":     {skipped, "last", "last"},
		"a new decision":           {deciding("v2"), "", "its state to be stored"},
		"a decision that's stored": {deciding(fake.Version), "last", "last"},
	} {
		ran = nil
		cluster, _ := fake.Cluster()
		out, err := walk(t.Context(), &step{cluster: cluster}, []phase{c.first, last}, running)
		if got := strings.Join(ran, " "); got != c.ran || out.Progress.WaitingFor != c.waits || (err != nil) != (name == "an error") {
			t.Errorf("%s: ran %q and waits for %q: %v", name, got, out.Progress.WaitingFor, err)
		}
	}
}

func TestAChangeCountsAsAppliedOnlyWhenNothingIsWaitedFor(t *testing.T) {
	for name, c := range map[string]struct {
		waiting, fallback, maintain bool
		applied, rolled             bool
	}{
		"it is done":      {applied: true},
		"it waits":        {waiting: true, rolled: true},
		"its rollback":    {fallback: true},
		"maintenance run": {maintain: true},
	} {
		cluster, _ := fake.Cluster()
		cluster.State.Rolled, cluster.Request.Fallback = true, c.fallback
		var earlier model.Outcome
		if c.waiting {
			earlier.Wait("a node")
		}
		_, err := recordApplied(t.Context(), &step{cluster: cluster, maintain: c.maintain, prober: verify.Prober{Cluster: cluster}}, earlier)
		if s := cluster.State; err != nil || (s.AppliedConfig != "") != c.applied || s.Rolled != c.rolled {
			t.Errorf("%s: applied %q, rolled %t: %v", name, s.AppliedConfig, s.Rolled, err)
		}
	}
}
