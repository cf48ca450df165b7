package addons

import (
	"strings"

	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Timing is what an engine has asked for in its latest step towards the attempted spec. The zero value asks for nothing.
type Timing struct {
	When drivers.AddonTiming
	// Except has the keys of the objects that must not be applied early.
	Except []string
}

// Work is a spec whose add-ons are to be applied now.
type Work struct {
	Spec *store.Spec
	Timing
}

// earlyDigest identifies what is applied early.
func (w Work) earlyDigest() string {
	return digest(w.Spec.Config.Addons) + strings.Join(w.Except, ",")
}

// Change says what becomes of the Cluster's spec.
type Change struct {
	// Due is true if the engine is being given a spec, or is about to be.
	Due bool
	// Held is true if a gate holds a newer spec.
	Held bool
}

// Next returns the work that is due, if there is any.
//
// Add-ons come last in a change, after the engine is done. While a change has failed, they stay as it has left them.
// Nothing is pruned for the applied spec while a newer one is due or held, since that may still want the objects.
func Next(state *store.State, engine drivers.Info, asked Timing, change Change) (work Work, due bool) {
	record := state.Addons
	creating := state.Applied == nil && state.Failure == nil && state.Access != nil
	switch {
	case record == nil || state.Busy != "":
		return Work{}, false
	case state.Attempt == nil && change.Held && !manifestsApplied(state, state.Applied):
		work = Work{Spec: state.Applied, Timing: Timing{When: drivers.AddonsEarly}}
	case state.Attempt == nil && !change.Due:
		work = Work{Spec: state.Applied, Timing: Timing{When: drivers.AddonsDue}}
	case state.Attempt != nil && asked.When != "":
		work = Work{Spec: state.Attempt, Timing: asked}
	case state.Attempt != nil && change.Due && manifestFailure(state, state.Attempt) != nil:
		// The engine no longer asks for add-ons that have failed, though its health checks may depend on them.
		work = Work{Spec: state.Attempt, Timing: Timing{When: drivers.AddonsEarly}}
	case state.Attempt != nil && change.Due && record.Accepted == digest(state.Attempt.Config.Addons):
		// The engine has gone on without the manifests that wait for other add-ons.
		work = Work{Spec: state.Attempt, Timing: Timing{When: drivers.AddonsDue}}
	case creating && !appliesSystemObjects(engine):
		// The engine may be waiting for Nodes that need a network plugin from an add-on.
		work = Work{Spec: state.Attempt, Timing: Timing{When: drivers.AddonsEarly}}
	}
	if work.Spec == nil {
		return Work{}, false
	}
	applied := manifestsApplied(state, work.Spec)
	if work.When == drivers.AddonsDue {
		return work, !applied
	}
	return work, !applied && record.AppliedEarly != work.earlyDigest()
}

// RetryAlone reports whether the spec that is due, which may be nil, must first have its add-ons accepted, since it was rolled back for them.
// After `slipway retry` there is no failure, and the whole change runs at once.
func RetryAlone(state *store.State, due *store.Spec) bool {
	record := state.Addons
	if record == nil || due == nil || state.Attempt == nil || state.Failure == nil || state.Busy != "" {
		return false
	}
	return due.Hash == state.Attempt.Hash && due.Hash == record.RolledBack && !record.Resumed
}
