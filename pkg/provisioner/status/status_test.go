package status

import (
	"errors"
	"testing"
	"time"

	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/scopetest"
)

func TestThePhase(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*summary)
		want v1.ClusterPhase
	}{
		"all is well":          {func(*summary) {}, v1.ClusterReady},
		"deleted while paused": {func(s *summary) { s.deleting, s.paused = true, true }, v1.ClusterDeleting},
		"paused while failed":  {func(s *summary) { s.paused, s.failed = true, true }, v1.ClusterPaused},
		"failed while pending": {func(s *summary) { s.failed, s.pending = true, true }, v1.ClusterFailed},
		"pending":              {func(s *summary) { *s = summary{pending: true} }, v1.ClusterPending},
		"being created":        {func(s *summary) { *s = summary{hasState: true} }, v1.ClusterProvisioning},
		"not healthy yet":      {func(s *summary) { s.settled, s.ready = false, false }, v1.ClusterProvisioning},
		"adopted while broken": {func(s *summary) { s.settled, s.ready, s.adopted = false, false, true }, v1.ClusterDegraded},
		"unhealthy":            {func(s *summary) { s.ready = false }, v1.ClusterDegraded},
		"its state is lost":    {func(s *summary) { *s = summary{provisioned: true} }, v1.ClusterDegraded},
		"unhealthy in a roll":  {func(s *summary) { s.ready, s.updated = false, false }, v1.ClusterUpdating},
		"waiting":              {func(s *summary) { s.waiting = "waiting for a pool" }, v1.ClusterUpdating},
	} {
		sum := summary{hasState: true, provisioned: true, settled: true, updated: true, ready: true}
		c.edit(&sum)
		if got := sum.phase(); got != c.want {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestTheStatusShowsTheCauseFirst(t *testing.T) {
	step := scope.Wait{Reason: "Engine", What: "a node"}
	failure := &store.Failure{Reason: "MaintenanceFailed", NextRetry: scopetest.Now.Add(time.Minute)}
	for name, c := range map[string]struct {
		waits           []scope.Wait
		err             error
		message, reason string
		attention       bool
	}{
		"a step":     {[]scope.Wait{step}, nil, "waiting for a node", "Engine", false},
		"a conflict": {[]scope.Wait{step, {Reason: scope.ReasonConflict, What: "a name"}}, nil, "waiting for a name", "Conflict", true},
		"an error":   {[]scope.Wait{step}, errors.New("hunter22"), "waiting for the next try after an error: [redacted]", v1.ReasonError, false},
		"a failure":  {[]scope.Wait{{Reason: "Maintenance", What: "a try", Failure: failure}}, nil, "waiting for a try", "MaintenanceFailed", true},
	} {
		s := scopetest.New(t, "{}").Scope
		s.Redactor.Add("hunter22")
		found := Findings{Outcome: scope.Outcome{Waits: c.waits}}
		Reporter{Scope: s, Found: found, Engine: &engine.Memory{}, Recent: &waits.Recent{}}.Report(t.Context(), &v1.ClusterStatus{}, c.err)
		status := s.Cluster.Status
		first, attention := status.Waits[0], conditions.True(status.Conditions, v1.ConditionNeedsAttention)
		if status.Message != c.message || first.Message != c.message || first.Reason != c.reason || attention != c.attention {
			t.Errorf("%s: %q, %+v", name, status.Message, status.Waits)
		}
		if (first.NextRetry != nil) != (name == "a failure") {
			t.Errorf("%s: the next retry is %v", name, first.NextRetry)
		}
	}
}
