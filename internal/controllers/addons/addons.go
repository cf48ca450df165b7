// Package addons keeps a Cluster's spec.addons applied. It needs only the cluster's kubeconfig, so it works with every engine.
//
// Resolve reads the add-ons and their Secrets, and Plan says what applying them would do. Next decides whether it is their turn.
// A Syncer then applies the manifests, and prunes the objects that have left them. A Tracker has the charts deployed by package releases,
// and all objects watched by package monitor, both of which work in the background.
package addons

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/jsonhash"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// objectsOf returns the objects of manifests in the order in which they are applied. It leaves out those that the engine applies itself.
func objectsOf(addons []drivers.Addon, engine drivers.Info) ([]applyset.Object, error) {
	objects, err := applyset.Parse(Identity(addons)...)
	if err != nil {
		return nil, err
	}
	owners := map[string]string{}
	for _, object := range objects {
		key := object.Ref().Key()
		if owner, twice := owners[key]; twice {
			return nil, fmt.Errorf("addon %s: %s is also in addon %s", object.Addon, object.Ref(), owner)
		}
		owners[key] = object.Addon
	}
	objects = slices.DeleteFunc(objects, func(o applyset.Object) bool { return slices.Contains(engine.SystemObjects, o.Ref().Key()) })
	slices.SortStableFunc(objects, func(a, b applyset.Object) int { return cmp.Compare(applyOrder(a), applyOrder(b)) })
	return objects, nil
}

// applyOrder puts first the objects that others live in or are defined by.
func applyOrder(object applyset.Object) int {
	if kind := object.Content.GetKind(); kind == "Namespace" || kind == "CustomResourceDefinition" {
		return 0
	}
	return 1
}

// chartObjects names the objects that the releases of a spec have now.
func chartObjects(record *store.Addons, spec *store.Spec) (objects []applyset.Object) {
	for _, wanted := range releases.WantedBy(spec) {
		if release := releases.Find(record, wanted.Ref); release != nil {
			objects = append(objects, namedObjects(release.Deployed)...)
		}
	}
	return objects
}

func namedObjects(deployed *helm.Deployed) (objects []applyset.Object) {
	for _, ref := range releases.Objects(deployed) {
		objects = append(objects, applyset.Named(ref))
	}
	return objects
}

// keyIn returns a function that reports whether a key is that of one of the objects.
func keyIn(objects []applyset.Object) func(key string) bool {
	keys := map[string]bool{}
	for _, object := range objects {
		keys[object.Ref().Key()] = true
	}
	return func(key string) bool { return keys[key] }
}

// Identity returns add-ons in the form that hashes cover. It leaves out the manifests that the first release rendered charts to.
func Identity(addons []drivers.Addon) []drivers.Addon {
	addons = slices.Clone(addons)
	for i, addon := range addons {
		if addon.Chart != "" {
			addons[i].Manifest = ""
		}
	}
	return addons
}

// digest identifies a list of add-ons.
func digest(addons []drivers.Addon) string {
	if len(addons) == 0 {
		addons = nil
	}
	return jsonhash.Of(Identity(addons)).Hex(12)
}

func manifestDigest(addon drivers.Addon) string { return digest([]drivers.Addon{addon}) }

// SecretValues returns the values of the Secrets among the add-ons' objects, which must be kept out of status, events and logs.
func SecretValues(addons []drivers.Addon) (values []string) {
	for _, addon := range addons {
		if !strings.Contains(addon.Manifest, "Secret") {
			continue
		}
		// A manifest that cannot be parsed is never applied.
		objects, _ := workload.ParseObjects(addon.Manifest)
		values = append(values, workload.SecretValues(objects)...)
	}
	return values
}

// ReleaseSecretValues is SecretValues for the releases in a record, which may be nil.
func ReleaseSecretValues(record *store.Addons) (values []string) {
	if record == nil {
		return nil
	}
	for _, release := range record.Releases {
		if release.Deployed != nil {
			values = append(values, SecretValues([]drivers.Addon{{Manifest: release.Deployed.Manifest}})...)
		}
	}
	return values
}

// addonsOf returns the add-ons of a spec that may be nil.
func addonsOf(spec *store.Spec) []drivers.Addon {
	if spec == nil {
		return nil
	}
	return spec.Config.Addons
}

// named returns the first add-on with a name, or the zero value.
func named(addons []drivers.Addon, name string) drivers.Addon {
	if i := slices.IndexFunc(addons, func(a drivers.Addon) bool { return a.Name == name }); i >= 0 {
		return addons[i]
	}
	return drivers.Addon{}
}
