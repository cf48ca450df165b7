package health

import "slices"

const (
	// baselineProbes is how often a check must not pass before a change for the change to be excused from it.
	baselineProbes = 2
	// gateFailures is how many probes a step may fail. Each waits checkTimeout, so a step has a minute.
	gateFailures = 4
	// informerFailures gives the controllers and the scheduler three minutes. After an API server has restarted, client-go backs off
	// for up to a minute before it watches again, and for another before it lists in place of the expired watch.
	informerFailures = 12
	// gateUnknowns is how many probes may be unable to tell before a step goes on unverified.
	gateUnknowns = 2
)

// Gate holds a change to what the cluster could do before it. It is stored with the engine's state.
type Gate struct {
	// Measured are the checks that were tried before the change, and Required those of them that passed.
	Measured []Check `json:"measured,omitempty"`
	Required []Check `json:"required,omitempty"`
	// Step is what the counts are of.
	Step     string `json:"step,omitempty"`
	Failures int    `json:"failures,omitempty"`
	Unknowns int    `json:"unknowns,omitempty"`
	// LastFailure is what the step's last probe has found.
	LastFailure string `json:"lastFailure,omitempty"`
}

// Verdict is what follows from a probe.
type Verdict int

// The verdicts.
const (
	// Retry asks for another probe.
	Retry Verdict = iota
	Verified
	// Unverified lets the step go on although a check could not tell.
	Unverified
	Rejected
)

// Begin starts the counts anew if the step is another than before.
func (g *Gate) Begin(step string) {
	if g.Step != step {
		g.Step, g.Failures, g.Unknowns, g.LastFailure = step, 0, 0, ""
	}
}

// Unmeasured returns those of some checks that have no baseline yet.
func (g *Gate) Unmeasured(checks []Check) []Check {
	return slices.DeleteFunc(slices.Clone(checks), func(check Check) bool { return slices.Contains(g.Measured, check) })
}

// Requires returns those of some checks that the change must pass.
func (g *Gate) Requires(checks []Check) []Check {
	return slices.DeleteFunc(slices.Clone(checks), func(check Check) bool { return !slices.Contains(g.Required, check) })
}

// Excuse lets the change do without checks that have no baseline yet.
func (g *Gate) Excuse(checks ...Check) { g.Measured = append(g.Measured, g.Unmeasured(checks)...) }

// Measure takes in a probe from before the change. A check that has not passed stays unmeasured until it has had its tries.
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

// Judge takes in a probe from after a step. It also returns the first of the checks that stands in the way, if one does.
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
	doubt, isUnknown := first(func(f Finding) bool { return f.Outcome == Unknown })
	verdict := Verified
	switch {
	case isCertain:
		verdict, failure = Rejected, certain
	case hasFailed:
		g.Failures++
		verdict = after(g.Failures, failureLimit(failure.Check), Rejected)
	case isUnknown:
		g.Unknowns++
		verdict, failure = after(g.Unknowns, gateUnknowns, Unverified), doubt
	}
	g.LastFailure = failure.Detail
	if verdict != Retry {
		g.Begin("")
	}
	return verdict, failure
}

func failureLimit(check Check) int {
	if check == Controllers || check == Scheduler {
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
