package simulation

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/kube/workload"
)

// Get returns an object's metadata, which is all that the model has of it.
func (a api) Get(_ context.Context, ref workload.ObjectRef) (object *unstructured.Unstructured, err error) {
	err = a.on(a.world.View, func(c *Cluster) error {
		stored, exists := c.Objects[ref.Key()]
		if !exists {
			return nil
		}
		object = &unstructured.Unstructured{}
		object.SetAPIVersion(stored.APIVersion)
		object.SetKind(stored.Kind)
		object.SetNamespace(stored.Namespace)
		object.SetName(stored.Name)
		if annotations, applied := c.Annotations[ref.Key()]; applied {
			object.SetAnnotations(annotations)
			object.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: workload.FieldManager, Operation: metav1.ManagedFieldsOperationApply}})
		}
		return nil
	})
	return object, err
}

// ClaimOwners finds none, since the model's objects have no owners.
func (a api) ClaimOwners(context.Context) (map[types.UID]string, error) {
	return nil, a.on(a.world.View, func(*Cluster) error { return nil })
}
