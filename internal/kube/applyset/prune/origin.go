package prune

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/workload"
)

// The origin is written on the object by the same request that applies it, so no crash can separate the two.
const (
	annotationOrigin = "slipway.dev/origin"
	originCreated    = "created"
	originExisting   = "existing"
)

// Apply applies an object, and records on it whether Slipway created it. It returns why the object
// would stay if it were no longer wanted, or "".
func Apply(ctx context.Context, client Client, wanted *unstructured.Unstructured) (retained string, err error) {
	live, err := client.Get(ctx, workload.RefOf(wanted))
	if err != nil {
		return "", err
	}
	origin := originCreated
	if live != nil && !createdBySlipway(live) {
		origin = originExisting
	}
	marked := wanted.DeepCopy()
	// Templates often leave the key with no value.
	if annotations, _, _ := unstructured.NestedFieldNoCopy(marked.Object, "metadata", "annotations"); annotations == nil {
		marked.SetAnnotations(nil)
	}
	if err := unstructured.SetNestedField(marked.Object, origin, "metadata", "annotations", annotationOrigin); err != nil {
		return "", err
	}
	if err := client.Apply(ctx, marked); err != nil {
		return "", err
	}
	if origin == originExisting {
		return reasonExisting, nil
	}
	return byManifest(wanted), nil
}

func appliedBySlipway(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == workload.FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply
}

// createdBySlipway reports whether Slipway created an object. It is false if that is not certain.
func createdBySlipway(live *unstructured.Unstructured) bool {
	managers := live.GetManagedFields()
	own := slices.IndexFunc(managers, appliedBySlipway)
	if own < 0 {
		return false
	}
	if origin, recorded := live.GetAnnotations()[annotationOrigin]; recorded {
		return origin == originCreated
	}
	// The object was applied without the annotation, so its field managers are all the evidence there is.
	created := live.GetCreationTimestamp()
	if managers[own].Time.Equal(&created) {
		return true
	}
	return !slices.ContainsFunc(managers, func(entry metav1.ManagedFieldsEntry) bool {
		return !appliedBySlipway(entry) && entry.Subresource == ""
	})
}
