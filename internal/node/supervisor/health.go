package supervisor

import (
	"context"
	"time"

	"slipway.dev/slipway/internal/node/supervisor/probe"
	"slipway.dev/slipway/internal/text/logcause"
)

const (
	// healthyAfter is how long a process without a probe must run to count as healthy.
	healthyAfter = 500 * time.Millisecond
	// stableAfter is how long a process must run before its crash count is reset.
	stableAfter = 10 * time.Second
	// fastProbeFor limits how long an unhealthy process is probed at the fast rate.
	fastProbeFor = time.Minute
)

// health holds the probe results of the running process.
type health struct {
	since      time.Time
	lastPassed time.Time
	due        time.Time
	passing    bool
	problem    string
}

// probe checks the process if a check is due, and returns the time until the next one. A failure is reported but restarts
// nothing: an API server fails its probe when etcd does, and killing it would not help.
func (u *unit) probe(ctx context.Context, spec Spec) time.Duration {
	h := &u.health
	if wait := time.Until(h.due); wait > 0 {
		return wait
	}
	wasPassing, age := h.passing, time.Since(h.since)
	h.passing, h.problem = age >= healthyAfter, ""
	if spec.Probe != nil {
		err := probe.Check(ctx, *spec.Probe)
		h.passing = err == nil
		if !h.passing {
			h.problem = logcause.Printable(err.Error())
		}
	}
	if h.passing || age >= stableAfter {
		u.attempt.failure = ""
	}

	wait := slowPoll
	switch {
	case h.passing:
		h.lastPassed = time.Now()
		if age >= stableAfter {
			u.attempt.crashes = 0
		}
		if !wasPassing {
			u.log.WithField("after", age.Round(time.Millisecond)).Info("Healthy")
		}
		if !u.record.EverHealthy {
			u.record.EverHealthy = true
			u.save()
		}
	case age < fastProbeFor || time.Since(h.lastPassed) < fastProbeFor:
		wait = fastPoll
		if wasPassing && ctx.Err() == nil {
			u.log.Warn("No longer healthy: " + h.problem)
		}
	}
	h.due = time.Now().Add(wait)
	return wait
}
