package addons

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/jsonhash"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Syncer applies one cluster's manifests.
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

// Result is the outcome of one Sync. The zero value means that all is done that can be done now.
type Result struct {
	Progress drivers.Progress
	// Wait explains the Progress if the API server refuses an object.
	Wait *v1.Wait
	// Failure is set if the manifests cannot be applied. The caller backs it off.
	Failure error
	// PruneRefused is true if the manifests were applied, and the Progress or the Failure is about deleting an object that has left them.
	PruneRefused bool
	// EarlyRefusal is why the API server has refused manifests that were applied ahead of their turn.
	EarlyRefusal error
	Events       []drivers.Event
}

// Sync applies the objects that have changed, except those of add-ons that wait for others, and then prunes. Its error is one of Save.
func (s Syncer) Sync(ctx context.Context, work Work) (Result, error) {
	record, spec := s.State.Addons, work.Spec
	objects, err := objectsOf(spec.Config.Addons, s.Engine)
	if err == nil {
		err = checkNotInCharts(objects, record, spec)
	}
	if err != nil {
		return Result{Failure: drivers.InvalidConfig(err)}, nil
	}
	var client prune.Client
	if len(objects)+len(record.Objects) > 0 {
		if client, err = s.Connect(ctx); err != nil {
			return Result{Progress: drivers.Wait(time.Second, "the API server: "+err.Error())}, nil //nolint:nilerr // The API server is waited for.
		}
	}
	// What may be applied is stored first, so that it is pruned even if the server is killed and the spec changes.
	blocked := s.begin(spec, objects)
	changed := s.markChanged(objects, func(o applyset.Object) bool { return blocked[o.Addon] || slices.Contains(work.Except, o.Ref().Key()) })
	if err := s.Save(ctx); err != nil {
		return Result{}, err
	}

	refusal := s.apply(ctx, client, changed)
	s.recordManifests(spec, objects)
	switch {
	case work.When == drivers.AddonsDue && refusal != nil:
		return s.refused(refusal, objects, spec), nil
	case work.When == drivers.AddonsDue:
		return s.prune(ctx, client, spec, objects, blocked), nil
	case refusal != nil:
		// It becomes a wait or a failure only when the add-ons are due.
		return Result{EarlyRefusal: drivers.Explain(refusal, applyset.Explain(refusal, objects, true))}, nil
	case len(blocked) == 0:
		record.AppliedEarly = work.earlyDigest()
	}
	return Result{}, nil
}

// checkNotInCharts refuses an object that a deployed chart of the spec has too. Helm refuses it if the chart is the one that changes.
func checkNotInCharts(objects []applyset.Object, record *store.Addons, spec *store.Spec) error {
	owners := map[string]string{}
	for _, object := range objects {
		owners[object.Ref().Key()] = object.Addon
	}
	for _, wanted := range releases.WantedBy(spec) {
		if len(objects) == 0 || !wanted.IsDeployed(record) {
			continue
		}
		for _, ref := range releases.Objects(releases.Find(record, wanted.Ref).Deployed) {
			if owner, twice := owners[ref.Key()]; twice {
				return fmt.Errorf("addon %s: %s is also in addon %s", owner, ref, wanted.Name)
			}
		}
	}
	return nil
}

// begin records that it is the turn of a spec's add-ons, and returns the names of the changed manifests that wait for other add-ons.
func (s Syncer) begin(spec *store.Spec, objects []applyset.Object) (blocked map[string]bool) {
	record, addons := s.State.Addons, spec.Config.Addons
	if record.Started != digest(addons) {
		record.Started, record.AppliedEarly, record.Accepted, record.Applied = digest(addons), "", "", ""
	}
	if record.Contents == nil {
		record.Contents = map[string]store.AppliedContent{}
	}
	if wanted := keyIn(objects); releases.Begin(record, spec) {
		for _, ref := range record.Objects {
			content := record.Contents[ref.Key()]
			content.MayHaveMoved = !wanted(ref.Key())
			record.Contents[ref.Key()] = content
		}
	}
	maps.DeleteFunc(record.Manifests, func(name, applied string) bool { return applied != manifestDigest(named(addons, name)) })
	blocked = map[string]bool{}
	for _, addon := range addons {
		if addon.Chart == "" && !isApplied(record, addon) && unreadyDependency(record, spec, addon.Name) != "" {
			blocked[addon.Name] = true
		}
	}
	return blocked
}

func contentOf(object applyset.Object) store.AppliedContent {
	return store.AppliedContent{Addon: object.Addon, Digest: jsonhash.Of(object.Content.Object).Hex(8), RunsOnce: workload.RunsOnce(object.Content)}
}

// markChanged returns the objects that differ from what was last applied and are not skipped, and records that they may be applied.
func (s Syncer) markChanged(objects []applyset.Object, skip func(applyset.Object) bool) (changed []applyset.Object) {
	record := s.State.Addons
	for _, object := range objects {
		if skip(object) {
			continue
		}
		key, content := object.Ref().Key(), contentOf(object)
		if record.Contents[key].Digest != content.Digest {
			content.Digest = ""
			changed = append(changed, object)
		}
		record.Contents[key] = content
	}
	record.Record(changed)
	return changed
}

// apply applies objects in order, and returns the first refusal. An object that is refused holds up no other.
func (s Syncer) apply(ctx context.Context, client prune.Client, objects []applyset.Object) (first error) {
	record := s.State.Addons
	record.Refusals = map[string]string{}
	for _, object := range objects {
		refusal := record.Apply(ctx, client, []applyset.Object{object})
		if refusal == nil {
			record.Contents[object.Ref().Key()] = contentOf(object)
		} else if _, known := record.Refusals[object.Addon]; !known {
			record.Refusals[object.Addon] = refusal.Error()
			first = cmp.Or(first, refusal)
		}
	}
	return first
}

// recordManifests records the manifests whose objects have all been applied.
func (s Syncer) recordManifests(spec *store.Spec, objects []applyset.Object) {
	record, unfinished := s.State.Addons, map[string]bool{}
	for _, object := range objects {
		unfinished[object.Addon] = unfinished[object.Addon] || record.Contents[object.Ref().Key()].Digest != contentOf(object).Digest
	}
	record.Manifests = map[string]string{}
	for _, addon := range spec.Config.Addons {
		if addon.Chart == "" && !unfinished[addon.Name] {
			record.Manifests[addon.Name] = manifestDigest(addon)
		}
	}
}

// prune deletes the objects that have left the manifests, apart from those that an add-on which is not applied yet may want.
func (s Syncer) prune(ctx context.Context, client prune.Client, spec *store.Spec, objects []applyset.Object, blocked map[string]bool) Result {
	record, addons := s.State.Addons, spec.Config.Addons
	inCharts := chartObjects(record, spec)
	record.Forget(keyIn(inCharts))
	claims, claimsKnown := releases.Claims(record, spec)
	wanted := keyIn(objects)
	var spared []applyset.Object
	for _, ref := range record.Objects {
		key := ref.Key()
		content := record.Contents[key]
		if !wanted(key) && (content.MayHaveMoved && !claimsKnown || slices.Contains(claims, key) || blocked[content.Addon]) {
			spared = append(spared, applyset.Named(ref))
			// A chart may change it and then fail, so it is applied again if it comes back.
			if !content.RunsOnce && !blocked[content.Addon] {
				content.Digest = ""
				record.Contents[key] = content
			}
		}
	}

	// The charts' objects count as wanted, so that no Namespace or CRD is deleted with one of them in it.
	events, refusal := record.Prune(ctx, client, slices.Concat(objects, spared, inCharts))
	record.Forget(keyIn(inCharts))
	if refusal != nil {
		result := s.refused(refusal, objects, spec)
		result.PruneRefused = true
		return result
	}
	stays := keyIn(slices.Concat(objects, spared))
	maps.DeleteFunc(record.Contents, func(key string, _ store.AppliedContent) bool { return !stays(key) })
	record.Accepted, record.RefusedSince, record.Failure = digest(addons), time.Time{}, nil
	if len(blocked)+len(spared) == 0 {
		record.Applied, record.AppliedEarly = digest(addons), ""
		record.SentToEngine = record.SentToEngine && len(addons) > 0
	}
	return Result{Events: events}
}

// refused decides whether to wait for a refusal to go away, or to count it as a failure.
func (s Syncer) refused(refusal error, objects []applyset.Object, spec *store.Spec) Result {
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
	// A chart may bring the CRD of a kind that is unknown.
	wait.NeedsAttention = wait.NeedsAttention && len(releases.WantedBy(spec)) == 0
	what := refusal.Error()
	if s.Lacking != "" {
		what += ", and for " + s.Lacking
	}
	return Result{Progress: drivers.Wait(time.Second, what), Wait: &wait}
}
