package store

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// DeleteHeldSecret removes Slipway's finalizer from a Secret and deletes it, but never a newer one of that name. One that is already gone is not an error.
func DeleteHeldSecret(ctx context.Context, secrets typedcorev1.SecretInterface, secret *corev1.Secret) (err error) {
	if slices.Contains(secret.Finalizers, v1.Finalizer) {
		released := secret.DeepCopy()
		released.Finalizers = slices.DeleteFunc(released.Finalizers, func(f string) bool { return f == v1.Finalizer })
		_, err = secrets.Update(ctx, released, metav1.UpdateOptions{})
	}
	if err == nil && secret.DeletionTimestamp == nil {
		err = secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(secret.UID))})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete Secret %s: %w", secret.Name, err)
	}
	return nil
}
