package health

import "slices"

const (
	// baselineProbes is how many times a check must fail to pass before a change, for the change to be exempt from it.
	baselineProbes = 2
	// gateFailures is how many probes a step may fail. Each takes checkTimeout, so a step gets a minute.
	gateFailures = 4
	// informerFailures gives the controllers, the scheduler and the DNS server three minutes. After an API server restart, client-go
	// backs off for up to a minute before it watches again, and for another minute before it relists because the watch has expired.
	informerFailures = 12
	// gateUnknowns is how many probes may be inconclusive before a step proceeds unverified.
	gateUnknowns = 2
)

// Gate requires that every check which passed before a change still passes after it. It is stored with the engine's state.
type Gate struct {
	// Measured are the checks that ran before the change, and Required are those that passed.
	Measured []Check `json:"measured,omitempty"`
	Required []Check `json:"required,omitempty"`
	// Step names the step that Failures and Unknowns are counted for.
	Step     string `json:"step,omitempty"`
	Failures int    `json:"failures,omitempty"`
	Unknowns int    `json:"unknowns,omitempty"`
	// LastFailure is the detail of the step's last failed probe.
	LastFailure string `json:"lastFailure,omitempty"`
}

// Verdict is the Gate's decision after a probe.
type Verdict int

// The verdicts.
const (
	// Retry asks for another probe.
	Retry Verdict = iota
	Verified
	// Unverified lets the step proceed although a check was inconclusive.
	Unverified
	Rejected
)

// Begin resets the counts if the step has changed.
func (g *Gate) Begin(step string) {
	if g.Step != step {
		g.Step = step
		g.Failures, g.Unknowns = 0, 0
		g.LastFailure = ""
	}
}

// Unmeasured returns the given checks that have no baseline yet.
func (g *Gate) Unmeasured(checks []Check) []Check {
	return slices.DeleteFunc(slices.Clone(checks), func(check Check) bool { return slices.Contains(g.Measured, check) })
}

// Requires returns the given checks that the change must pass.
func (g *Gate) Requires(checks []Check) []Check {
	return slices.DeleteFunc(slices.Clone(checks), func(check Check) bool { return !slices.Contains(g.Required, check) })
}

// Excuse exempts the change from the given checks, unless they already have a baseline.
func (g *Gate) Excuse(checks ...Check) { g.Measured = append(g.Measured, g.Unmeasured(checks)...) }

// Measure records a probe from before the change. A check that did not pass stays unmeasured until it has had baselineProbes tries.
func (g *Gate) Measure(checks []Check, report Report) {
	for _, check := range checks {
		if report[check].Outcome == Passed {
			g.Required = append(g.Required, check)
			g.Excuse(check)
		}
	}
	g.Failures++
	if g.Failures >= baselineProbes || len(g.Unmeasured(checks)) == 0 {
		g.Excuse(checks...)
		g.Begin("")
	}
}

// Judge evaluates a probe from after a step. It also returns the first check that blocks the step, if any.
func (g *Gate) Judge(checks []Check, report Report) (Verdict, Failure) {
	first := func(match func(Finding) bool) (Failure, bool) {
		for _, check := range checks {
			if match(report[check]) {
				return Failure{Check: check, Detail: report[check].Detail}, true
			}
		}
		return Failure{}, false
	}
	certain, isCertain := first(func(f Finding) bool { return f.Outcome == Failed && f.Final })
	failure, hasFailed := first(func(f Finding) bool { return f.Outcome == Failed })
	inconclusive, isUnknown := first(func(f Finding) bool { return f.Outcome == Unknown })
	verdict := Verified
	switch {
	case isCertain:
		verdict, failure = Rejected, certain
	case hasFailed:
		g.Failures++
		verdict = after(g.Failures, failureLimit(failure.Check), Rejected)
	case isUnknown:
		g.Unknowns++
		verdict, failure = after(g.Unknowns, gateUnknowns, Unverified), inconclusive
	}
	g.LastFailure = failure.Detail
	if verdict != Retry {
		g.Begin("")
	}
	return verdict, failure
}

func failureLimit(check Check) int {
	if check == Controllers || check == Scheduler || check == DNS {
		return informerFailures
	}
	return gateFailures
}

func after(count, limit int, verdict Verdict) Verdict {
	if count < limit {
		return Retry
	}
	return verdict
}
