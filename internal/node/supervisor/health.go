package supervisor

import (
	"context"
	"time"

	"slipway.dev/slipway/internal/node/supervisor/probe"
	"slipway.dev/slipway/internal/text/logcause"
)

const (
	// settle is how long a process with no probe must last to count as healthy.
	settle = 500 * time.Millisecond
	// ranWell is how long a process must last for its earlier crashes to be forgiven.
	ranWell = 10 * time.Second
	// eagerFor bounds the fast polling of a process that stays unhealthy.
	eagerFor = time.Minute
)

// health is what probes have shown of the running process.
type health struct {
	since      time.Time
	lastPassed time.Time
	due        time.Time
	passing    bool
	problem    string
}

// probe checks the process if that is due, and returns when it is due next. A
// failure is only reported: an API server fails its probe when etcd does, and
// killing it would not help.
func (u *unit) probe(ctx context.Context, spec Spec) time.Duration {
	h := &u.health
	if wait := time.Until(h.due); wait > 0 {
		return wait
	}
	wasPassing, age := h.passing, time.Since(h.since)
	h.passing, h.problem = age >= settle, ""
	if spec.Probe != nil {
		err := probe.Check(ctx, *spec.Probe)
		if h.passing = err == nil; !h.passing {
			h.problem = logcause.Printable(err.Error())
		}
	}
	if h.passing || age >= ranWell {
		u.trial.failure = ""
	}

	wait := slowPoll
	switch {
	case h.passing:
		h.lastPassed = time.Now()
		if age >= ranWell {
			u.trial.crashes = 0
		}
		if !wasPassing {
			u.log.WithField("after", age.Round(time.Millisecond)).Info("Healthy")
		}
		if !u.record.EverHealthy {
			u.record.EverHealthy = true
			u.save()
		}
	case age < eagerFor || time.Since(h.lastPassed) < eagerFor:
		wait = fastPoll
		if wasPassing && ctx.Err() == nil {
			u.log.Warn("No longer healthy: " + h.problem)
		}
	}
	h.due = time.Now().Add(wait)
	return wait
}
