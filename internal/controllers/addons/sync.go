package addons

import (
	"context"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/applyset/prune"
	v1 "slipway.dev/slipway/pkg/apis/v1"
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
	case state.Attempt == nil && change.Held && !Applied(state, addonsOf(state.Applied)):
		work = Work{Spec: state.Applied, Timing: Timing{When: drivers.AddonsEarly}}
	case state.Attempt == nil && !change.Due:
		work = Work{Spec: state.Applied, Timing: Timing{When: drivers.AddonsDue}}
	case state.Attempt != nil && asked.When != "":
		work = Work{Spec: state.Attempt, Timing: asked}
	case state.Attempt != nil && change.Due && Failure(state, state.Attempt) != nil:
		// The engine no longer asks for add-ons that have failed, though its health checks may depend on them.
		work = Work{Spec: state.Attempt, Timing: Timing{When: drivers.AddonsEarly}}
	case creating && !appliesSystemObjects(engine):
		// The engine may be waiting for Nodes that need a network plugin from an add-on.
		work = Work{Spec: state.Attempt, Timing: Timing{When: drivers.AddonsEarly}}
	}
	if work.Spec == nil {
		return Work{}, false
	}
	applied := Applied(state, work.Spec.Config.Addons)
	if work.When == drivers.AddonsDue {
		return work, !applied || record.Reapply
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

// Syncer applies one cluster's add-ons.
type Syncer struct {
	// State is changed by Sync. It must have been through Prepare.
	State  *store.State
	Engine drivers.Info
	// Connect returns a client for an API server that answers.
	Connect func(context.Context) (prune.Client, error)
	// Save stores the State.
	Save func(context.Context) error
	// Lacking names what the Nodes wait for, such as a network plugin. No refusal times out meanwhile, since a webhook's pod cannot start.
	Lacking string
	Now     time.Time
}

// Result is the outcome of one Sync. The zero value means that the work is done.
type Result struct {
	Progress drivers.Progress
	// Wait explains the Progress if the API server refuses an object.
	Wait *v1.Wait
	// Failure is set if the add-ons cannot be applied. The caller backs it off.
	Failure error
	// PruneRefused is true if the add-ons were applied, and the Progress or the Failure is about deleting an object that has left them.
	PruneRefused bool
	// EarlyRefusal is why the API server has refused add-ons that were applied ahead of their turn.
	EarlyRefusal error
	Events       []drivers.Event
}

// Sync applies the add-ons, and then prunes the objects that have left them. Its error is one of Save.
func (s Syncer) Sync(ctx context.Context, work Work) (Result, error) {
	record, addons := s.State.Addons, work.Spec.Config.Addons
	objects, err := objectsOf(addons, s.Engine)
	if err != nil {
		return Result{Failure: drivers.InvalidConfig(err)}, nil
	}
	if len(objects) == 0 && len(record.Objects) == 0 {
		s.markApplied(addons)
		return Result{}, nil
	}
	client, err := s.Connect(ctx)
	if err != nil {
		return Result{Progress: drivers.Wait(time.Second, "the API server: "+err.Error())}, nil //nolint:nilerr // The API server is waited for.
	}
	if !Applied(s.State, addons) {
		// What may be applied is stored first, so that it is pruned even if the server is killed and the spec changes.
		record.Applied, record.AppliedEarly = "", ""
		record.Record(objects)
		if err := s.Save(ctx); err != nil {
			return Result{}, err
		}
	}

	if work.When != drivers.AddonsDue {
		objects = slices.DeleteFunc(objects, func(o applyset.Object) bool { return slices.Contains(work.Except, o.Ref().Key()) })
		if refusal := record.Apply(ctx, client, objects); refusal != nil {
			// It becomes a wait or a failure only when the add-ons are due.
			return Result{EarlyRefusal: drivers.Explain(refusal, applyset.Explain(refusal, objects, true))}, nil
		}
		record.AppliedEarly = work.earlyDigest()
		return Result{}, nil
	}
	if refusal := record.Apply(ctx, client, objects); refusal != nil {
		return s.refused(refusal, objects), nil
	}
	events, refusal := record.Prune(ctx, client, objects)
	if refusal != nil {
		result := s.refused(refusal, objects)
		result.PruneRefused = true
		return result, nil
	}
	s.markApplied(addons)
	return Result{Events: events}, nil
}

func (s Syncer) markApplied(addons []drivers.Addon) {
	record := s.State.Addons
	*record = store.Addons{
		Inventory:      record.Inventory,
		Applied:        digest(addons),
		RollbackHash:   record.RollbackHash,
		RollbackCharts: record.RollbackCharts,
		SentToEngine:   record.SentToEngine && len(addons) > 0,
	}
}

// refused decides whether to wait for a refusal to go away, or to count it as a failure.
func (s Syncer) refused(refusal error, objects []applyset.Object) Result {
	record := s.State.Addons
	if record.RefusedSince.IsZero() || s.Lacking != "" {
		record.RefusedSince = s.Now.UTC().Truncate(time.Second)
	}
	final := applyset.IsFinal(refusal, s.Now.Sub(record.RefusedSince))
	wait := applyset.Explain(refusal, objects, final)
	if final {
		record.RefusedSince = time.Time{}
		return Result{Failure: drivers.Explain(refusal, wait)}
	}
	what := refusal.Error()
	if s.Lacking != "" {
		what += ", and for " + s.Lacking
	}
	return Result{Progress: drivers.Wait(time.Second, what), Wait: &wait}
}
