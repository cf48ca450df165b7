package objects

import (
	"slices"

	"slipway.dev/slipway/pkg/drivers"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/workload"
)

// forCharts puts before each chart its namespace, unless an addon has that.
func forCharts(addons []drivers.Addon, objects []object) []object {
	for _, addon := range addons {
		if addon.Chart == "" {
			continue
		}
		ref := workload.ObjectRef{APIVersion: "v1", Kind: "Namespace", Name: addon.Namespace}
		first := slices.IndexFunc(objects, func(o object) bool { return o.Addon == addon.Name })
		if first < 0 || builtIn(ref) || indexOf(objects, ref) >= 0 {
			continue
		}
		namespace := &unstructured.Unstructured{}
		namespace.SetAPIVersion(ref.APIVersion)
		namespace.SetKind(ref.Kind)
		namespace.SetName(ref.Name)
		objects = slices.Insert(objects, first, object{Addon: addon.Name, Content: namespace})
	}
	return objects
}

// moved is true if an object is wanted in another namespace. Should its kind have no namespaces, that is the same object.
func moved(ref workload.ObjectRef, objects []object) bool {
	return slices.ContainsFunc(objects, func(o object) bool {
		ref.Namespace = o.Content.GetNamespace()
		return o.Content.GetName() == ref.Name && workload.RefOf(o.Content).Key() == ref.Key()
	})
}
