package addons

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// previousAddons returns the add-ons that the cluster runs or is being taken to. Those of a spec that has failed would fail the next one too.
func previousAddons(state *store.State) []drivers.Addon {
	if state.Attempt != nil && (state.Failure == nil || state.Applied == nil) {
		return state.Attempt.Config.Addons
	}
	return addonsOf(state.Applied)
}

// keepPrevious lets a change go on while some of its charts are pending, that is, not rendered yet.
//
// In the effective add-ons, a pending chart stays as it was before, and a new one is left out. They also keep every object that has left
// the other add-ons, because it may have moved into a pending chart. In the requested add-ons, a pending chart gets its previous objects.
func keepPrevious(addons []drivers.Addon, pending map[string]bool, previous []drivers.Addon) (requested, effective []drivers.Addon, err error) {
	if len(pending) == 0 {
		return addons, addons, nil
	}
	// A pending chart has no manifest yet, so these are the objects of the other add-ons.
	objects, err := applyset.Parse(addons...)
	if err != nil {
		return nil, nil, err
	}
	listed := map[string]bool{}
	for _, object := range objects {
		listed[object.Ref().Key()] = true
	}
	var leftovers []drivers.Addon
	for _, addon := range previous {
		rest, err := without(addon, listed)
		if err != nil {
			return nil, nil, err
		}
		if rest.Manifest != "" {
			leftovers = append(leftovers, rest)
		}
	}

	for _, addon := range addons {
		i := slices.IndexFunc(leftovers, func(old drivers.Addon) bool { return old.Name == addon.Name })
		switch {
		case !pending[addon.Name]:
			effective = append(effective, addon)
		case i >= 0:
			effective = append(effective, leftovers[i])
			addon.Manifest = leftovers[i].Manifest
			leftovers = slices.Delete(leftovers, i, i+1)
		}
		requested = append(requested, addon)
	}
	return requested, append(effective, leftovers...), nil
}

// without returns an add-on without the objects that have one of the given keys. If it has none of them, it is returned unchanged.
func without(addon drivers.Addon, keys map[string]bool) (drivers.Addon, error) {
	objects, err := workload.ParseObjects(addon.Manifest)
	if err != nil {
		return addon, err
	}
	count := len(objects)
	objects = slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool { return keys[workload.RefOf(o).Key()] })
	if len(objects) == count && count > 0 {
		return addon, nil
	}
	// The result does not name its chart, so that a part of a chart is never mistaken for all of it.
	manifest, err := manifestOf(objects)
	return drivers.Addon{Name: addon.Name, Manifest: manifest}, err
}
