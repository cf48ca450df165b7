package service

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/kube/client"
)

// writer changes resources with the caller's permissions, as one field manager.
type writer struct {
	caller  *client.Client
	manager string
}

// write stores one resource, or tries that if it is given metav1.DryRunAll. stored is nil for a new resource.
// Otherwise the write must fail with a conflict if the resource no longer has stored's resourceVersion.
type write func(ctx context.Context, stored *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error)

// update returns the write that changes a resource in place. Fields that this version does not know are kept.
func (w writer) update(change func(*unstructured.Unstructured) error) write {
	return func(ctx context.Context, stored *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
		next := stored.DeepCopy()
		if err := change(next); err != nil {
			return nil, err
		}
		return resourceOf(w.caller, stored).Update(ctx, next, metav1.UpdateOptions{FieldManager: w.manager, DryRun: dryRun})
	}
}

// mergePatch returns the write that applies a JSON merge patch.
func (w writer) mergePatch(text string) write {
	return func(ctx context.Context, stored *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
		var patch unstructured.Unstructured
		if err := json.Unmarshal([]byte(text), &patch.Object); err != nil {
			return nil, err
		}
		patch.SetResourceVersion(stored.GetResourceVersion())
		conditional, err := json.Marshal(patch.Object)
		if err != nil {
			return nil, err
		}
		return resourceOf(w.caller, stored).Patch(ctx, stored.GetName(), types.MergePatchType, conditional, metav1.PatchOptions{
			FieldManager: w.manager,
			DryRun:       dryRun,
		})
	}
}

// mergeDocument is a merge patch of annotations, and of text fields of a spec.
type mergeDocument struct {
	Metadata struct {
		UID         types.UID         `json:"uid"`
		Annotations map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec map[string]string `json:"spec,omitempty"`
}

// patchOf returns a merge patch that applies only to the given object, as identified by its UID.
func patchOf(object metav1.Object, annotations, spec map[string]string) string {
	patch := mergeDocument{Spec: spec}
	patch.Metadata.UID, patch.Metadata.Annotations = object.GetUID(), annotations
	// Strings can always be encoded.
	text, _ := json.Marshal(patch)
	return string(text)
}

// annotate sets annotations on the given object, as identified by its UID.
func (w writer) annotate(ctx context.Context, kind string, object metav1.Object, annotations map[string]string) (*unstructured.Unstructured, error) {
	patch := []byte(patchOf(object, annotations, nil))
	return Resource(w.caller, kind, object.GetNamespace()).Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: w.manager})
}
