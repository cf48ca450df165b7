// Package waits builds a Cluster's status.waits from what its controllers and its engine report. Its functions are pure.
package waits

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// How long a wait may last before it needs attention, although Slipway may still end it.
const (
	// errorPatience outlasts a conflict, or the restart of a plugin.
	errorPatience = time.Minute
	// machinePatience is twice the time after which remediation replaces a machine by default.
	machinePatience = 10 * time.Minute
	// stepPatience is longer than a provider takes to create a cluster.
	stepPatience = 30 * time.Minute
)

// The limits keep a status from growing with its cluster.
const (
	maxWaits     = 10
	maxPerReason = 3
)

// Report is a wait as a controller or an engine reports it.
type Report struct {
	v1.Wait
	// Patience, if positive, is how long it may last before it needs attention.
	Patience time.Duration
	// Step marks a reason that covers many steps of a change. Such a wait starts again when its message changes.
	Step bool
}

// FromEngine returns the reports for an engine's waits.
func FromEngine(waits []v1.Wait) (reports []Report) {
	for _, wait := range waits {
		report := Report{Wait: wait, Patience: stepPatience}
		if wait.Machine != "" {
			report.Patience = machinePatience
		}
		reports = append(reports, report)
	}
	return reports
}

// Warnings returns the reports for waits that leave a cluster healthy, and so never need attention for their age alone.
func Warnings(waits []v1.Wait) (reports []Report) {
	for _, wait := range waits {
		reports = append(reports, Report{Wait: wait})
	}
	return reports
}

// Merge turns reports, the likelier root causes first, into a status's waits. Those that need attention go before the rest.
// A wait keeps the start that it had in last. recheck, if positive, is when time alone makes another need attention.
func Merge(reports []Report, last []v1.Wait, now time.Time) (waits []v1.Wait, recheck time.Duration) {
	for _, report := range reports {
		if slices.ContainsFunc(waits, report.is) {
			continue
		}
		wait := report.Wait
		wait.Since = report.start(last, now)
		if report.Patience > 0 && !wait.NeedsAttention {
			left := wait.Since.Add(report.Patience).Sub(now)
			wait.NeedsAttention = left <= 0
			if left > 0 && (recheck == 0 || left < recheck) {
				recheck = left
			}
		}
		if wait.NeedsAttention && wait.Remedy == remedyNone {
			// A step that is stuck behind a known cause is only its effect.
			explained := slices.ContainsFunc(waits, func(other v1.Wait) bool { return other.NeedsAttention })
			wait.NeedsAttention = !explained
			wait.Remedy = remedyOverdue
		}
		waits = append(waits, wait)
	}
	slices.SortStableFunc(waits, func(a, b v1.Wait) int { return cmp.Compare(rank(a), rank(b)) })
	return limit(waits), recheck
}

func (r Report) is(wait v1.Wait) bool {
	return wait.Reason == r.Reason && wait.Machine == r.Machine && wait.Addon == r.Addon && (!r.Step || wait.Message == r.Message)
}

func (r Report) start(last []v1.Wait, now time.Time) *metav1.Time {
	if !r.Since.IsZero() {
		return Time(r.Since.Time)
	}
	if i := slices.IndexFunc(last, r.is); i >= 0 && !last[i].Since.IsZero() {
		return last[i].Since
	}
	return Time(now)
}

func rank(wait v1.Wait) int {
	if wait.NeedsAttention {
		return 0
	}
	return 1
}

func limit(waits []v1.Wait) (kept []v1.Wait) {
	listed := map[string]int{}
	for _, wait := range waits {
		listed[wait.Reason]++
		if listed[wait.Reason] <= maxPerReason && len(kept) < maxWaits {
			kept = append(kept, wait)
		}
	}
	return kept
}

// Time returns a time with the precision that the API server keeps, so that an unchanged status compares equal. It is nil for the zero time.
func Time(t time.Time) *metav1.Time {
	if t.IsZero() {
		return nil
	}
	return new(metav1.NewTime(t.Truncate(time.Second).Local()))
}
