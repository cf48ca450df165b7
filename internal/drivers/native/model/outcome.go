package model

import (
	"cmp"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	// Poll is the pause between steps while nodes are at work.
	Poll = 200 * time.Millisecond
	// AtOnce asks for the next step as soon as the state is stored.
	AtOnce = time.Millisecond
)

// Outcome is what a phase returns. The zero value says that the phase has nothing to wait for or to report.
// What a single machine waits for is in its Node.Result.
type Outcome struct {
	// Progress is what keeps the configuration from counting as applied.
	Progress drivers.Progress
	// overrides is true if Progress takes the place of what earlier phases wait for.
	overrides bool
	// Pause, if positive, is the pause before the next step, and Label goes before what it waits for, whichever phase that comes from.
	Pause time.Duration
	Label string

	// EndStep skips the remaining phases, so that the state is stored before anything else happens.
	EndStep bool
	// Advanced is true if the phase has moved something on, so that the next step may follow at once.
	Advanced bool
	// OnHold is true if all that is left to do waits for the request's Hold.
	OnHold bool

	// These go into the driver's result under the same names.
	Blocked, Held   bool
	Waits           []v1.Wait
	Events          []drivers.Event
	Warnings        []string
	MaintainAfter   time.Duration
	RestoredVersion string
	Addons          drivers.AddonTiming
	AddonsExcept    []string

	// Actions are what the phase would do. Only a plan has them.
	Actions []v1.Action
}

// Done reports whether there is nothing to wait for.
func (o *Outcome) Done() bool { return o.Progress.Done() }

// Wait records what the step waits for, unless it already waits for something.
func (o *Outcome) Wait(what string) {
	if o.Done() {
		o.Progress = drivers.Wait(Poll, what)
	}
}

// WaitInstead records what the step waits for, in place of anything earlier.
func (o *Outcome) WaitInstead(pause time.Duration, what string) {
	o.Progress = drivers.Wait(pause, what)
	o.overrides = true
}

// Advance asks for another step as soon as the state of this one is stored.
func (o *Outcome) Advance(what string) {
	o.Advanced = true
	o.WaitInstead(AtOnce, what)
}

// Explain adds a typed wait, which `slipway why` prints.
func (o *Outcome) Explain(wait v1.Wait) { o.Waits = append(o.Waits, wait) }

// Report adds an obstacle's typed wait, if it has one, and returns what is waited for.
func (o *Outcome) Report(obstacle Obstacle) string {
	if obstacle.Wait.Reason != "" {
		o.Explain(obstacle.Wait)
	}
	return obstacle.What
}

// Event adds a normal event.
func (o *Outcome) Event(reason, message string) {
	o.Events = append(o.Events, drivers.Event{Reason: reason, Message: message})
}

// Warn adds a warning event.
func (o *Outcome) Warn(reason, message string) {
	o.Events = append(o.Events, drivers.Event{Reason: reason, Message: message, Warning: true})
}

// Merge adds the outcome of later work.
func (o *Outcome) Merge(later Outcome) {
	if later.overrides || o.Done() && !later.Done() {
		o.Progress = later.Progress
	}
	o.Progress.RetryAfter = cmp.Or(later.Pause, o.Progress.RetryAfter)
	if later.Label != "" {
		o.Progress.WaitingFor = later.Label + ": " + o.Progress.WaitingFor
	}
	o.overrides = o.overrides || later.overrides
	o.EndStep = o.EndStep || later.EndStep
	o.Advanced = o.Advanced || later.Advanced
	o.OnHold = o.OnHold || later.OnHold
	o.Blocked = o.Blocked || later.Blocked
	o.Held = o.Held || later.Held
	o.Waits = append(o.Waits, later.Waits...)
	o.Events = append(o.Events, later.Events...)
	o.Warnings = append(o.Warnings, later.Warnings...)
	o.Actions = append(o.Actions, later.Actions...)
	o.MaintainAfter = cmp.Or(later.MaintainAfter, o.MaintainAfter)
	o.RestoredVersion = cmp.Or(later.RestoredVersion, o.RestoredVersion)
	if later.Addons != "" {
		o.Addons, o.AddonsExcept = later.Addons, later.AddonsExcept
	}
}
