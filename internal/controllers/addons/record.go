package addons

import (
	"encoding/json"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Prepare gives the state a record of its add-ons, if the cluster has any or is to get some. It must be called before the engine is.
//
// The first release of Slipway left add-ons to the engine, and kept no such record. Prepare carries over what that release stored.
func Prepare(state *store.State, engine drivers.Info, desired []drivers.Addon) error {
	inherited, complete, err := inventoryInEngine(state, engine)
	if err != nil {
		return err
	}
	applied := addonsOf(state.Applied)
	hasHadAddons := len(inherited.Objects)+len(applied)+len(addonsOf(state.Attempt)) > 0
	if state.Addons == nil && !hasHadAddons && len(desired) == 0 {
		return nil
	}
	if state.Addons == nil {
		// A plugin that has applied add-ons itself would delete them if they vanished from its configuration.
		state.Addons = &store.Addons{SentToEngine: len(applied) > 0 && !appliesSystemObjects(engine)}
		if !hasHadAddons || complete && state.Attempt == nil {
			state.Addons.Applied = digest(applied)
		}
	}
	state.Addons.Merge(inherited)
	if state.Applied != nil && Applied(state, applied) {
		recordRollback(state.Addons, state.Applied, desired)
	}
	return nil
}

// recordRollback keeps the way back to a spec whose add-ons work. A newer spec replaces it as the applied one even if its add-ons fail.
func recordRollback(record *store.Addons, good *store.Spec, desired []drivers.Addon) {
	record.RollbackHash = good.Hash
	record.RollbackCharts = nil
	for _, addon := range good.Config.Addons {
		if addon.Chart != "" && addon.Chart != named(desired, addon.Name).Chart {
			record.RollbackCharts = append(record.RollbackCharts, addon)
		}
	}
}

// IsRollback reports whether a spec is the last one that was applied in full, before one whose add-ons could not be.
func IsRollback(state *store.State, spec *store.Spec) bool {
	return state.Addons != nil && state.Addons.RollbackHash == spec.Hash
}

// storedAddons returns every add-on that the state has a manifest for.
func storedAddons(state *store.State) []drivers.Addon {
	stored := slices.Concat(addonsOf(state.Applied), addonsOf(state.Attempt))
	if state.Addons != nil {
		stored = append(stored, state.Addons.RollbackCharts...)
	}
	return stored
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

// appliesSystemObjects reports whether an engine has objects of its own in the cluster. Such an engine says itself when add-ons may be applied.
func appliesSystemObjects(engine drivers.Info) bool { return len(engine.SystemObjects) > 0 }

// ForEngine returns the add-ons that go into an engine's configuration. Most engines get none, so that nothing is applied twice.
// One with system objects gets them to find those that an add-on replaces.
func ForEngine(state *store.State, engine drivers.Info, addons []drivers.Addon) []drivers.Addon {
	if appliesSystemObjects(engine) || state.Addons != nil && state.Addons.SentToEngine {
		return addons
	}
	return nil
}

// Applied reports whether the cluster has the objects of these add-ons, and those that have left them are pruned.
func Applied(state *store.State, addons []drivers.Addon) bool {
	if state.Addons == nil {
		return len(addons) == 0
	}
	return state.Addons.Applied == digest(addons)
}

// Pending reports whether an engine should wait for a spec's add-ons. It does not wait for add-ons that have failed.
func Pending(state *store.State, spec *store.Spec) bool {
	return !Applied(state, spec.Config.Addons) && Failure(state, spec) == nil
}

// Failure returns the record of the failure to apply a spec's add-ons, or nil. A failure to repair drift is not a failure of the spec.
func Failure(state *store.State, spec *store.Spec) *store.Failure {
	record := state.Addons
	if record == nil || record.Failure == nil || record.Failure.Hash != spec.Hash || Applied(state, spec.Config.Addons) {
		return nil
	}
	return record.Failure
}

// Invalidate has the add-ons applied again as a part of the next change, as they must be after the cluster's data has been restored.
func Invalidate(state *store.State) {
	if record := state.Addons; record != nil {
		record.Applied, record.AppliedEarly, record.RollbackHash = "", "", ""
	}
}

// RequestReapply has the add-ons applied once more, which repairs drift. They count as applied meanwhile.
func RequestReapply(state *store.State) {
	if record := state.Addons; record != nil && len(record.Objects) > 0 {
		record.Reapply = true
	}
}
