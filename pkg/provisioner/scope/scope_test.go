package scope_test

import (
	"errors"
	"testing"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/scopetest"
)

func TestTheBackoffDoublesUntilTheThingThatFailsChanges(t *testing.T) {
	s := scopetest.New(t, "{}").Scope
	s.Redactor.Add("hunter22")
	earlier, refused := scopetest.Now.Add(-time.Hour), errors.New("hunter22 was refused")
	for name, c := range map[string]struct {
		last     *store.Failure
		cause    error
		attempts int32
		// delay is zero if there is no next try.
		delay time.Duration
		since time.Time
	}{
		"first":        {nil, refused, 1, 30 * time.Second, scopetest.Now},
		"third":        {&store.Failure{Hash: "a", Attempts: 2, Since: earlier}, refused, 3, 2 * time.Minute, earlier},
		"hundredth":    {&store.Failure{Hash: "a", Attempts: 99, Since: earlier}, refused, 100, 10 * time.Minute, earlier},
		"another hash": {&store.Failure{Hash: "b", Attempts: 9, Since: earlier}, refused, 1, 30 * time.Second, scopetest.Now},
		"invalid":      {nil, drivers.InvalidConfig(refused), 1, 0, scopetest.Now},
	} {
		got := s.NextFailure(c.last, "a", "Failed", scope.SpecBackoff, c.cause)
		if got.Attempts != c.attempts || !got.Since.Equal(c.since) || got.Message != "[redacted] was refused" {
			t.Errorf("%s: %+v", name, got)
		}
		end := scopetest.Now.Add(c.delay)
		if !got.Blocks("a", end.Add(-time.Second)) || got.Blocks("a", end) != (c.delay == 0) || got.Blocks("b", scopetest.Now) {
			t.Errorf("%s: the next try is at %v", name, got.NextRetry)
		}
	}
}

func TestOnlyTheClustersOwnStateIsLoaded(t *testing.T) {
	for name, c := range map[string]struct {
		id      string
		sameUID bool
		loaded  bool
	}{
		"the same object":              {"id", true, true},
		"restored with its ID":         {"id", false, true},
		"replaced without annotations": {"", true, true},
		"a new cluster of that name":   {"other", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := scopetest.New(t, "{}")
			s := f.Scope
			if !c.sameUID {
				s.State.ClusterUID = "earlier"
			}
			f.Must(s.SaveState(t.Context()))
			s.State = nil
			s.Cluster.Annotations[v1.AnnotationID] = c.id
			out, err := s.LoadState(t.Context())
			f.Must(err)
			if (s.State != nil) != c.loaded || out.LacksPrerequisite() == c.loaded || (s.Ref().ID == "id") != c.loaded {
				t.Errorf("state %v, outcome %+v, ID %q", s.State, out, s.Ref().ID)
			}
		})
	}
}

func TestTheSoonestRequeueWins(t *testing.T) {
	for _, c := range []struct{ first, later, want time.Duration }{{0, 0, 0}, {5, 0, 5}, {0, 5, 5}, {3, 5, 3}, {5, 3, 3}} {
		out := scope.Outcome{RequeueAfter: c.first * time.Second}
		out.Add(scope.Outcome{RequeueAfter: c.later * time.Second})
		if out.RequeueAfter != c.want*time.Second {
			t.Errorf("%+v: %v", c, out.RequeueAfter)
		}
	}
}
