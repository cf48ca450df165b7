// Package drift repairs objects that have been deleted or edited by hand. It leaves the fields that other controllers have taken.
package drift

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/jsonhash"
)

// Client is what a repair needs of a cluster.
type Client interface {
	workload.Inspector
	ApplyAs(ctx context.Context, manager string, object *unstructured.Unstructured) (*unstructured.Unstructured, error)
}

// Repair applies an object as a field manager, and returns the result. live is the object as it was just read, or nil if it is missing.
// The API server refuses the repair with a conflict if the object has changed since.
func Repair(ctx context.Context, client Client, manager string, wanted, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	object := wanted.DeepCopy()
	if manager == workload.FieldManager {
		if _, err := prune.RecordOrigin(object, live); err != nil {
			return nil, err
		}
	}
	if live != nil {
		if err := workload.KeepAutoscaledReplicas(ctx, client, object, live); err != nil {
			return nil, err
		}
		removeFieldsOfOthers(object, live, manager)
		object.SetResourceVersion(live.GetResourceVersion())
	}
	return client.ApplyAs(ctx, manager, object)
}

// IsIntact reports whether a live object is known to have no drift without asking the API server. If it is false, only Repair can tell.
func IsIntact(wanted, live *unstructured.Unstructured) bool {
	// An item that someone has appended to a list passes the comparison, and shows in the field managers.
	return equality.Semantic.DeepDerivative(wanted.Object, live.Object) && !slices.ContainsFunc(live.GetManagedFields(), editedByHand)
}

// Fingerprint identifies the parts of a live object that a manifest can set.
func Fingerprint(live *unstructured.Unstructured) jsonhash.Digest {
	content := live.DeepCopy()
	annotations := content.GetAnnotations()
	delete(annotations, prune.AnnotationOrigin)
	delete(content.Object, "metadata")
	delete(content.Object, "status")
	content.SetLabels(live.GetLabels())
	if len(annotations) > 0 {
		content.SetAnnotations(annotations)
	}
	return jsonhash.Of(content.Object)
}
