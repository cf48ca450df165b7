package service

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/text/yamltree"
)

// jsonValue and jsonMap are parts of an unstructured object.
type (
	jsonValue = any
	jsonMap   = map[string]jsonValue
)

// placeholder keeps a free-form field from becoming empty in a dry run. It is never stored.
const placeholder = "slipway.dev/placeholder"

// applyExactly is server-side apply that stores chart values and driver configs as they are written.
//
// The API server turns a map into null when it removes the map's last key, and ignores a null that is applied
// over another manager's map. To a chart, null removes a default and {} keeps it. So where a dry run shows
// either, the corrected result is written in its place.
func applyExactly(
	ctx context.Context, resource dynamic.ResourceInterface, object *unstructured.Unstructured, options metav1.ApplyOptions,
) (stored *unstructured.Unstructured, err error) {
	if object.Object["spec"] == nil {
		return serverSideApply(ctx, resource, object, options)
	}
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		corrected, err := correction(ctx, resource, object, options)
		switch {
		case err != nil:
		case corrected == nil:
			stored, err = serverSideApply(ctx, resource, object, options)
		default:
			stored, err = overwrite(ctx, resource, corrected, options)
		}
		return err
	})
	return stored, err
}

func serverSideApply(
	ctx context.Context, resource dynamic.ResourceInterface, object *unstructured.Unstructured, options metav1.ApplyOptions,
) (*unstructured.Unstructured, error) {
	text, err := object.MarshalJSON()
	if err != nil {
		return nil, err
	}
	// The API server reads this body as YAML.
	return resource.Patch(ctx, object.GetName(), types.ApplyPatchType, yamltree.FromJSON(text), options.ToPatchOptions())
}

// correction returns what applying an object should store, or nil if server-side apply stores just that.
func correction(
	ctx context.Context, resource dynamic.ResourceInterface, object *unstructured.Unstructured, options metav1.ApplyOptions,
) (*unstructured.Unstructured, error) {
	live, err := resource.Get(ctx, object.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	before := freeFormFields(live)
	if len(before) == 0 {
		return nil, nil
	}
	padded, differs := object.DeepCopy(), false
	for path, field := range freeFormFields(padded) {
		if len(field) == 0 && len(before[path]) > 0 {
			field[placeholder], differs = true, true
		}
	}
	options.DryRun = []string{metav1.DryRunAll}
	result, err := serverSideApply(ctx, resource, padded, options)
	if err != nil {
		return nil, err
	}
	removePlaceholders(result.Object)
	uncorrected, written := result.DeepCopy(), freeFormFields(object)
	for path, field := range freeFormFields(result) {
		correct(field, written[path], before[path])
	}
	if !differs && reflect.DeepEqual(result.Object, uncorrected.Object) {
		return nil, nil
	}
	return result, nil
}

// correct gives a result the nulls and the empty maps that were written, and no null that nobody wrote.
func correct(result, written, before jsonMap) {
	for key, got := range result {
		wanted, isWritten := written[key]
		wantedMap, wantsMap := wanted.(jsonMap)
		beforeMap, wasMap := before[key].(jsonMap)
		gotMap, isMap := got.(jsonMap)
		switch {
		case isWritten && wanted == nil:
			result[key] = nil
		case got == nil && wantsMap:
			result[key] = jsonMap{}
		case got == nil && wasMap:
			delete(result, key)
		case isMap:
			correct(gotMap, wantedMap, beforeMap)
		}
	}
}

// overwrite stores the corrected result of a dry run, if the object still has its resourceVersion.
func overwrite(
	ctx context.Context, resource dynamic.ResourceInterface, result *unstructured.Unstructured, options metav1.ApplyOptions,
) (*unstructured.Unstructured, error) {
	type operation struct {
		Op    string    `json:"op"`
		Path  string    `json:"path"`
		Value jsonValue `json:"value"`
	}
	patch := func(operations ...operation) (*unstructured.Unstructured, error) {
		text, err := json.Marshal(operations)
		if err != nil {
			return nil, err
		}
		return resource.Patch(ctx, result.GetName(), types.JSONPatchType, text, metav1.PatchOptions{FieldManager: options.FieldManager, DryRun: options.DryRun})
	}
	stored, err := patch(operation{"add", "/metadata", result.Object["metadata"]}, operation{"add", "/spec", result.Object["spec"]})
	if err != nil {
		return nil, err
	}
	if len(options.DryRun) > 0 {
		stored.SetManagedFields(result.GetManagedFields())
		return stored, nil
	}
	// That patch counts as an update. The fields must count as applied, for a later apply to remove them.
	return patch(operation{"test", "/metadata/uid", result.GetUID()}, operation{"add", "/metadata/managedFields", result.GetManagedFields()})
}

// freeFormFields finds the chart values and the driver configs in a spec, by paths that go by the names of list items.
func freeFormFields(object *unstructured.Unstructured) map[string]jsonMap {
	found := map[string]jsonMap{}
	var search func(path string, value jsonValue)
	search = func(path string, value jsonValue) {
		switch value := value.(type) {
		case jsonMap:
			for key, inner := range value {
				field, isMap := inner.(jsonMap)
				if isMap && (key == "values" || key == "config") {
					found[path+"."+key] = field
				} else {
					search(path+"."+key, inner)
				}
			}
		case []jsonValue:
			for _, inner := range value {
				item, _ := inner.(jsonMap)
				search(fmt.Sprintf("%s[%v]", path, item["name"]), item)
			}
		}
	}
	search("spec", object.Object["spec"])
	return found
}

// removePlaceholders also removes their entries in managedFields.
func removePlaceholders(value jsonValue) {
	switch value := value.(type) {
	case jsonMap:
		delete(value, placeholder)
		delete(value, "f:"+placeholder)
		for _, inner := range value {
			removePlaceholders(inner)
		}
	case []jsonValue:
		for _, inner := range value {
			removePlaceholders(inner)
		}
	}
}
