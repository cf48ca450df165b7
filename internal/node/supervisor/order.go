package supervisor

import (
	"context"
	"fmt"
	"os"
	"time"

	"slipway.dev/slipway/internal/node/supervisor/probe"
)

const afterURLWait = time.Minute

// admit reports whether the process may start now. If not, it records why.
func (u *unit) admit(ctx context.Context, spec Spec) bool {
	if !u.attempt.admitted {
		u.attempt.waitingFor = u.unmetStartCondition(ctx, spec)
		if u.attempt.waitingFor != "" {
			return false
		}
		u.attempt.admitted = true
	}
	if spec.NeedsPath != "" && u.record.EverHealthy {
		if _, err := os.Stat(spec.NeedsPath); err != nil {
			u.attempt.failure = fmt.Sprintf("not started, because it has run here before and its data is gone (%v); restore the data or replace the machine", err)
			return false
		}
	}
	return true
}

func (u *unit) unmetStartCondition(ctx context.Context, spec Spec) string {
	if name := u.firstNeverHealthy(spec.After); name != "" {
		return name + " to be healthy"
	}
	if spec.Gate != nil {
		if what := spec.Gate(); what != "" {
			return what
		}
	}
	if spec.AfterURL == nil {
		return ""
	}
	if u.attempt.urlDeadline.IsZero() {
		u.attempt.urlDeadline = time.Now().Add(afterURLWait)
	}
	if time.Now().Before(u.attempt.urlDeadline) && probe.Check(ctx, *spec.AfterURL) != nil {
		return spec.AfterURL.URL + " to answer"
	}
	return ""
}

func (u *unit) firstNeverHealthy(names []string) string {
	u.s.mu.Lock()
	defer u.s.mu.Unlock()
	for _, name := range names {
		spec, _ := u.s.spec(name)
		if other := u.s.units[name]; other == nil || other.passedAs != spec.definition() {
			return name
		}
	}
	return ""
}

// hasLeavingDependants reports whether a process that depends on this one has to stop first.
func (u *unit) hasLeavingDependants() bool {
	u.s.mu.Lock()
	defer u.s.mu.Unlock()
	after := map[string][]string{}
	for name, other := range u.s.units {
		after[name] = other.after
	}
	for name := range u.s.units {
		// Records from different configs can form a cycle. Processes in a cycle do not wait for each other.
		if _, wanted := u.s.spec(name); !wanted && waitsFor(after, name, u.name) && !waitsFor(after, u.name, name) {
			return true
		}
	}
	return false
}
