package scope

import (
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/controllers/waits"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Recheck is how often a wait is checked that no watch can end.
const Recheck = 15 * time.Second

// The reasons of the waits that the status treats specially.
const (
	ReasonAddons               = "Addons"
	ReasonConflict             = "Conflict"
	ReasonDeletionProtection   = "DeletionProtection"
	ReasonInfrastructureFailed = "InfrastructureFailed"
)

// Wait is one thing that the cluster waits for.
type Wait struct {
	Reason string
	// What completes the sentence "waiting for ...".
	What string
	// Prerequisite marks what must be there before the engine can create the cluster.
	Prerequisite bool
	// Failure is set if the wait is for the next try at something that has failed.
	Failure *store.Failure
	// Report, if set, is what status.waits shows in place of the reason's usual remedy.
	Report *waits.Report
}

// Outcome is what a step of a reconcile leaves for later. The zero value means that the step is done.
type Outcome struct {
	Waits []Wait
	// Warnings appear in status.waits, and leave the cluster Ready.
	Warnings []v1.Wait
	// RequeueAfter, if positive, is when the next reconcile is due at the latest.
	RequeueAfter time.Duration
}

// Add merges the outcome of a later step.
func (o *Outcome) Add(later Outcome) {
	o.Waits = append(o.Waits, later.Waits...)
	o.Warnings = append(o.Warnings, later.Warnings...)
	if later.RequeueAfter > 0 {
		o.Requeue(later.RequeueAfter)
	}
}

// Wait adds a wait.
func (o *Outcome) Wait(reason, what string) {
	o.Waits = append(o.Waits, Wait{Reason: reason, What: what})
}

// WaitForPrerequisite adds a wait that keeps a new cluster from being created.
func (o *Outcome) WaitForPrerequisite(reason, what string) {
	o.Waits = append(o.Waits, Wait{Reason: reason, What: what, Prerequisite: true})
}

// WaitForRetry adds the wait for the next try after a failure, and requeues for that try.
func (o *Outcome) WaitForRetry(reason, what string, failure *store.Failure, now time.Time) {
	o.Waits = append(o.Waits, Wait{Reason: reason, What: what, Failure: failure})
	o.RequeueForRetry(failure, now)
}

// WaitForName adds the wait for a name that another object has.
func (o *Outcome) WaitForName(what string) {
	o.Wait(ReasonConflict, what)
	o.Requeue(Recheck)
}

// LacksPrerequisite reports whether a wait keeps a new cluster from being created.
func (o *Outcome) LacksPrerequisite() bool {
	return slices.ContainsFunc(o.Waits, func(w Wait) bool { return w.Prerequisite })
}

// Requeue has the next reconcile run after a delay, or sooner. Zero means at once.
func (o *Outcome) Requeue(after time.Duration) {
	after = max(after, time.Millisecond)
	if o.RequeueAfter == 0 || after < o.RequeueAfter {
		o.RequeueAfter = after
	}
}

// RequeueForProgress requeues when the driver asks, or after a second if it does not say.
func (o *Outcome) RequeueForProgress(progress drivers.Progress) {
	if progress.RetryAfter <= 0 {
		progress.RetryAfter = time.Second
	}
	o.Requeue(progress.RetryAfter)
}

// RequeueForRetry requeues for the end of a failure's backoff, if that is still to come. The failure may be nil.
func (o *Outcome) RequeueForRetry(failure *store.Failure, now time.Time) {
	if failure != nil && now.Before(failure.NextRetry) {
		o.Requeue(failure.NextRetry.Sub(now))
	}
}

// RequeueOnConflict drops the error of a write that lost a race with another, and requeues to try it again.
func (o *Outcome) RequeueOnConflict(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) {
		o.Requeue(time.Second)
		return nil
	}
	return err
}
