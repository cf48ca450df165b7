package addons

import (
	"cmp"
	"maps"
	"slices"

	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/kube/helm"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Prepare gives the state a record of its add-ons, if the cluster has any or is to get some. It must be called before the engine is.
// desired may be nil.
func Prepare(state *store.State, engine drivers.Info, desired *store.Spec) error {
	inherited, complete, err := inventoryInEngine(state, engine)
	if err != nil {
		return err
	}
	if state.Addons == nil && len(inherited.Objects)+len(addonsOf(state.Applied))+len(addonsOf(state.Attempt))+len(addonsOf(desired)) == 0 {
		return nil
	}
	convert(state, engine, inherited, complete)
	if state.Applied != nil && Applied(state, state.Applied) {
		// A newer spec becomes the applied one even if its add-ons fail. This keeps the way back.
		state.Addons.RollbackHash = state.Applied.Hash
		if state.Attempt == nil {
			state.Addons.RolledBack, state.Addons.Resumed = "", false
		}
	}
	return nil
}

// IsRollback reports whether a spec is the last one that was applied in full, before one whose add-ons could not be.
func IsRollback(state *store.State, spec *store.Spec) bool {
	return state.Addons != nil && state.Addons.RollbackHash == spec.Hash
}

// appliesSystemObjects reports whether an engine has objects of its own in the cluster. Such an engine says itself when add-ons may be applied.
func appliesSystemObjects(engine drivers.Info) bool { return len(engine.SystemObjects) > 0 }

// ForEngine returns the add-ons that go into an engine's configuration. Most engines get none, so that nothing is applied twice.
// One with system objects gets them to find those that an add-on replaces.
func ForEngine(state *store.State, engine drivers.Info, addons []drivers.Addon) []drivers.Addon {
	if appliesSystemObjects(engine) {
		return addons
	}
	if state.Addons == nil || !state.Addons.SentToEngine {
		return nil
	}
	// A plugin that applies add-ons itself would delete a chart's objects if it got no manifest for them.
	addons = slices.Clone(addons)
	for i, addon := range addons {
		if release := releases.Find(state.Addons, helm.Ref{Name: addon.Name, Namespace: addon.Namespace}); release != nil && release.Deployed != nil {
			addons[i].Manifest = cmp.Or(addon.Manifest, release.Deployed.Manifest)
		}
	}
	return addons
}

// manifestsApplied reports whether the cluster has the objects of a spec's manifests, and those that have left them are pruned.
func manifestsApplied(state *store.State, spec *store.Spec) bool {
	if state.Addons == nil {
		return len(addonsOf(spec)) == 0
	}
	return state.Addons.Applied == digest(addonsOf(spec))
}

// isApplied reports whether all the objects of one manifest have been applied. The record may be nil.
func isApplied(record *store.Addons, addon drivers.Addon) bool {
	return record != nil && record.Manifests[addon.Name] == manifestDigest(addon)
}

// Applied reports whether the cluster has the manifests and the releases of a spec, and no others. They need not be ready.
func Applied(state *store.State, spec *store.Spec) bool {
	return manifestsApplied(state, spec) && releases.Deployed(state.Addons, spec) && len(releases.Leaving(state.Addons, spec)) == 0
}

// ReplacesBuiltIn reports whether a spec disables a component that the cluster runs. Any of its add-ons may be what replaces that.
func ReplacesBuiltIn(state *store.State, spec *store.Spec) bool {
	if state.Applied == nil {
		return false
	}
	was, now := state.Applied.Config.Components, spec.Config.Components
	return now.DNS.Disabled && !was.DNS.Disabled || now.KubeProxy.Disabled && !was.KubeProxy.Disabled
}

// Pending reports whether an engine should wait for a spec's add-ons. It does not wait for manifests that have failed.
// It waits for charts and for dependencies only if they may replace a component, so that they hold up no other change.
func Pending(state *store.State, spec *store.Spec) bool {
	switch {
	case state.Addons == nil || manifestFailure(state, spec) != nil:
		return false
	case ReplacesBuiltIn(state, spec):
		return !manifestsApplied(state, spec) || !releases.Deployed(state.Addons, spec)
	}
	return state.Addons.Accepted != digest(spec.Config.Addons)
}

func manifestFailure(state *store.State, spec *store.Spec) *store.Failure {
	record := state.Addons
	if record == nil || record.Failure == nil || record.Failure.Hash != spec.Hash || manifestsApplied(state, spec) {
		return nil
	}
	return record.Failure
}

// Failure returns the record of the first failure to apply a spec's manifests or charts, or nil.
func Failure(state *store.State, spec *store.Spec) *store.Failure {
	return cmp.Or(manifestFailure(state, spec), releases.Failure(state.Addons, spec))
}

// ClearFailures ends every backoff and starts every timeout again. It reports whether any add-on had failed.
func ClearFailures(state *store.State) (cleared bool) {
	record := state.Addons
	if record == nil {
		return false
	}
	cleared = record.Failure != nil
	record.Failure = nil
	for _, release := range record.Releases {
		cleared = releases.ClearFailure(release) || cleared
	}
	for name, health := range record.Health {
		_, inManifest := record.Manifests[name]
		switch jobFailed := health.FailedJob.Name != ""; {
		case jobFailed && inManifest:
			// The Job is created again if it has been deleted.
			delete(record.Contents, health.FailedJob.Key())
			delete(record.Manifests, name)
			delete(record.Health, name)
			record.Applied = ""
		case !jobFailed && health.State == v1.AddonFailed:
			delete(record.Health, name)
		}
	}
	return cleared
}

// Invalidate has the add-ons applied again as a part of the next change, as they must be after the cluster's data has been restored.
// What has run once is not run again.
func Invalidate(state *store.State) {
	record := state.Addons
	if record == nil {
		return
	}
	record.Started, record.AppliedEarly, record.Accepted, record.Applied, record.RollbackHash = "", "", "", "", ""
	record.Manifests, record.Health = nil, nil
	maps.DeleteFunc(record.Contents, func(_ string, content store.AppliedContent) bool { return !content.RunsOnce })
	for _, release := range record.Releases {
		releases.Invalidate(release)
	}
}
