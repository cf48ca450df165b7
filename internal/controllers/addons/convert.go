package addons

import (
	"encoding/json"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// convert carries over what the first release of Slipway stored. That left add-ons to the engine, and applied a chart as a rendered manifest.
func convert(state *store.State, engine drivers.Info, inherited applyset.Inventory, complete bool) {
	applied := addonsOf(state.Applied)
	if state.Addons == nil {
		// A plugin that has applied add-ons itself would delete them if they vanished from its configuration.
		state.Addons = &store.Addons{SentToEngine: len(applied) > 0 && !appliesSystemObjects(engine)}
		hasHadAddons := len(inherited.Objects)+len(applied)+len(addonsOf(state.Attempt)) > 0
		if !hasHadAddons || complete && state.Attempt == nil {
			state.Addons.Applied = digest(applied)
		}
	}
	record := state.Addons
	record.Merge(inherited)
	if record.Converted {
		return
	}
	record.Converted = true
	if record.Applied == digest(applied) {
		recordAsApplied(record, state.Applied, engine)
	}
	for _, addon := range renderedCharts(state) {
		release := &store.Release{Ref: helm.Ref{Name: addon.Name, Namespace: addon.Namespace}, Unverified: true}
		release.Wanted, release.Chart = addon.Chart, addon.Chart
		release.Deployed = &helm.Deployed{Inputs: addon.Chart, Manifest: addon.Manifest, Attempted: !slices.Contains(applied, addon)}
		record.Releases = append(record.Releases, release)
		namespace := applyset.Named(workload.ObjectRef{APIVersion: "v1", Kind: "Namespace", Name: addon.Namespace})
		record.Forget(keyIn(append(namedObjects(release.Deployed), namespace)))
	}
}

// recordAsApplied records the content of a spec's manifests, so that none is applied again and no Job runs again. The spec may be nil.
func recordAsApplied(record *store.Addons, spec *store.Spec, engine drivers.Info) {
	record.Started, record.Accepted = record.Applied, record.Applied
	record.Contents, record.Manifests = map[string]store.AppliedContent{}, map[string]string{}
	// The manifests were valid when they were applied.
	objects, _ := objectsOf(addonsOf(spec), engine)
	for _, object := range objects {
		record.Contents[object.Ref().Key()] = contentOf(object)
	}
	for _, addon := range addonsOf(spec) {
		if addon.Chart == "" {
			record.Manifests[addon.Name] = manifestDigest(addon)
		}
	}
}

// renderedCharts returns the charts that the cluster's objects were rendered from.
// Where an unfinished change has another rendering of one, the applied spec's is taken, and the change becomes an upgrade.
func renderedCharts(state *store.State) (charts []drivers.Addon) {
	for _, addon := range slices.Concat(addonsOf(state.Applied), addonsOf(state.Attempt)) {
		known := slices.ContainsFunc(charts, func(other drivers.Addon) bool { return other.Name == addon.Name && other.Namespace == addon.Namespace })
		if addon.Chart != "" && addon.Manifest != "" && !known {
			charts = append(charts, addon)
		}
	}
	return charts
}

// inventoryInEngine returns the add-ons' objects that the native engine's state lists, and whether they were all applied.
// The engine forgets them at its next step. Both states are in one document, so they are stored together.
func inventoryInEngine(state *store.State, engine drivers.Info) (inventory applyset.Inventory, complete bool, err error) {
	if state.Driver != "native" || len(state.Engine) == 0 {
		return inventory, false, nil
	}
	var stored struct {
		applyset.Inventory
		ObjectsApplied string `json:"objectsApplied"`
	}
	if err := json.Unmarshal(state.Engine, &stored); err != nil {
		return inventory, false, fmt.Errorf("the native engine's state is damaged: %w", err)
	}
	stored.Forget(func(key string) bool { return slices.Contains(engine.SystemObjects, key) })
	return stored.Inventory, stored.ObjectsApplied != "", nil
}
