package prune

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/workload"
)

// AnnotationOrigin says whether Slipway created an object. It is written by the same request that applies the object, so no crash can separate the two.
const AnnotationOrigin = "slipway.dev/origin"

const (
	originCreated  = "created"
	originExisting = "existing"
)

// Apply applies an object, and records on it whether Slipway created it. It returns why the object
// would stay if it were no longer wanted, or "".
func Apply(ctx context.Context, client Client, wanted *unstructured.Unstructured) (retained string, err error) {
	live, err := client.Get(ctx, workload.RefOf(wanted))
	if err != nil {
		return "", err
	}
	object := wanted.DeepCopy()
	if live != nil {
		if err := workload.KeepAutoscaledReplicas(ctx, client, object, live); err != nil {
			return "", err
		}
	}
	if retained, err = RecordOrigin(object, live); err != nil {
		return "", err
	}
	return retained, client.Apply(ctx, object)
}

// RecordOrigin annotates an object that is about to be applied over a live one, which may be nil. It returns the same as Apply.
func RecordOrigin(object, live *unstructured.Unstructured) (retained string, err error) {
	origin, retained := originCreated, ByManifest(object)
	if live != nil && !CreatedBySlipway(live) {
		origin, retained = originExisting, reasonExisting
	}
	// Templates often leave the key with no value.
	if annotations, _, _ := unstructured.NestedFieldNoCopy(object.Object, "metadata", "annotations"); annotations == nil {
		object.SetAnnotations(nil)
	}
	return retained, unstructured.SetNestedField(object.Object, origin, "metadata", "annotations", AnnotationOrigin)
}

// AppliedBySlipway reports whether an entry of an object's managed fields is that of a manifest.
func AppliedBySlipway(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == workload.FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply
}

// CreatedBySlipway reports whether Slipway created an object. It is false if that is not certain.
func CreatedBySlipway(live *unstructured.Unstructured) bool {
	managers := live.GetManagedFields()
	own := slices.IndexFunc(managers, AppliedBySlipway)
	if own < 0 {
		return false
	}
	if origin, recorded := live.GetAnnotations()[AnnotationOrigin]; recorded {
		return origin == originCreated
	}
	// The object was applied without the annotation, so its field managers are all the evidence there is.
	created := live.GetCreationTimestamp()
	if managers[own].Time.Equal(&created) {
		return true
	}
	return !slices.ContainsFunc(managers, func(entry metav1.ManagedFieldsEntry) bool {
		return !AppliedBySlipway(entry) && entry.Subresource == ""
	})
}
