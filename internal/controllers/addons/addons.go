// Package addons keeps a Cluster's spec.addons applied. It needs only the cluster's kubeconfig, so it works with every engine.
//
// Resolve turns spec.addons into manifests, and has charts rendered in the background. Plan says what applying them would do.
// Next decides whether it is their turn, and a Syncer applies them and prunes the objects that have left them.
package addons

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/jsonhash"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// objectsOf returns the objects of add-ons in the order in which they are applied. It leaves out those that the engine applies itself.
func objectsOf(addons []drivers.Addon, engine drivers.Info) ([]applyset.Object, error) {
	objects, err := applyset.Parse(addons...)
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
	for _, addon := range addons {
		objects = withChartNamespace(objects, addon)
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

// withChartNamespace inserts a chart's Namespace before its objects, unless an add-on lists that Namespace.
func withChartNamespace(objects []applyset.Object, addon drivers.Addon) []applyset.Object {
	if addon.Chart == "" {
		return objects
	}
	ref := workload.ObjectRef{APIVersion: "v1", Kind: "Namespace", Name: addon.Namespace}
	first := slices.IndexFunc(objects, func(o applyset.Object) bool { return o.Addon == addon.Name })
	listed := slices.ContainsFunc(objects, func(o applyset.Object) bool { return o.Ref().Key() == ref.Key() })
	if first < 0 || listed || applyset.IsBuiltInNamespace(ref) {
		return objects
	}
	namespace := &unstructured.Unstructured{}
	namespace.SetAPIVersion(ref.APIVersion)
	namespace.SetKind(ref.Kind)
	namespace.SetName(ref.Name)
	return slices.Insert(objects, first, applyset.Object{Addon: addon.Name, Content: namespace})
}

// Identity returns add-ons in the form that hashes cover. It leaves out what charts were rendered to,
// which may be random, and which a plan does not know.
func Identity(addons []drivers.Addon) []drivers.Addon {
	addons = slices.Clone(addons)
	for i, addon := range addons {
		if addon.Chart != "" {
			addons[i].Manifest = ""
		}
	}
	return addons
}

// digest identifies add-ons with their manifests.
func digest(addons []drivers.Addon) string {
	if len(addons) == 0 {
		addons = nil
	}
	return jsonhash.Of(addons).Hex(12)
}

// SecretValues returns the values of the Secrets among the add-ons' objects, which must be kept out of status, events and logs.
func SecretValues(addons []drivers.Addon) (values []string) {
	for _, addon := range addons {
		if !strings.Contains(addon.Manifest, "Secret") {
			continue
		}
		// A manifest that cannot be parsed is never applied.
		objects, _ := workload.ParseObjects(addon.Manifest)
		for _, object := range objects {
			if object.GetKind() != "Secret" {
				continue
			}
			values = append(values, fieldValues(object, "stringData")...)
			for _, encoded := range fieldValues(object, "data") {
				values = append(values, encoded)
				if decoded, err := base64.StdEncoding.DecodeString(encoded); err == nil {
					values = append(values, string(decoded))
				}
			}
		}
	}
	return values
}

// fieldValues returns the values of a map in an object as text. A number counts too, since the error that refuses it may quote it.
func fieldValues(object *unstructured.Unstructured, field string) (values []string) {
	// A field that is missing or is no map has no values.
	entries, _, _ := unstructured.NestedMap(object.Object, field)
	for _, value := range entries {
		if value != nil {
			values = append(values, fmt.Sprint(value))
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
