package provisioner

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// kubeconfigSecret is the Secret in which users find a cluster's kubeconfig.
type kubeconfigSecret struct{ scope *scope.Scope }

func (k kubeconfigSecret) name() string { return v1.KubeconfigSecretName(k.scope.Cluster.Name) }

func (k kubeconfigSecret) client() typedcorev1.SecretInterface {
	return k.scope.Runtime.Client.Kube.CoreV1().Secrets(k.scope.Cluster.Namespace)
}

// owns tells the Secret that the provisioner has created from one that a person gave the same name.
func (k kubeconfigSecret) owns(secret *corev1.Secret) bool {
	return secret.Type == v1.SecretTypeKubeconfig && secret.Annotations[v1.AnnotationClusterID] == k.scope.Ref().ID
}

// publish creates or updates the Secret, unless it is the engine's credential, as for an imported cluster.
func (k kubeconfigSecret) publish(ctx context.Context, credentialSecret string) (out scope.Outcome, err error) {
	s, access := k.scope, k.scope.State.Access
	if access == nil || access.Kubeconfig == "" || k.name() == credentialSecret {
		return out, nil
	}
	data := map[string][]byte{v1.KubeconfigKey: []byte(access.Kubeconfig)}
	secret, err := s.Secret(ctx, k.name(), v1.SecretTypeKubeconfig)
	switch {
	case errors.Is(err, lifecycle.ErrNoSecret):
		meta := metav1.ObjectMeta{
			Name:        k.name(),
			Finalizers:  []string{v1.Finalizer},
			Labels:      map[string]string{v1.LabelCluster: s.Cluster.Name},
			Annotations: map[string]string{v1.AnnotationClusterID: s.Ref().ID},
		}
		_, err = k.client().Create(ctx, &corev1.Secret{ObjectMeta: meta, Type: v1.SecretTypeKubeconfig, Data: data}, metav1.CreateOptions{})
	case err != nil:
	case !k.owns(secret):
		err = apierrors.NewAlreadyExists(corev1.Resource("secrets"), k.name())
	case secret.DeletionTimestamp != nil:
		return out, k.releaseDeleted(ctx, secret)
	case string(secret.Data[v1.KubeconfigKey]) != access.Kubeconfig:
		secret = secret.DeepCopy()
		secret.Data = data
		if _, err = k.client().Update(ctx, secret, metav1.UpdateOptions{}); apierrors.IsConflict(err) {
			return out, nil
		}
	}
	if apierrors.IsAlreadyExists(err) {
		out.WaitForName(fmt.Sprintf("the name of Secret %s, which this Cluster did not create; delete or rename it", k.name()))
	} else if err != nil {
		return out, fmt.Errorf("write Secret %s: %w", k.name(), err)
	}
	return out, nil
}

// releaseDeleted lets the Secret's deletion finish, so that the next reconcile creates it again.
// It keeps the Secret if its namespace is being deleted, where none could be created.
func (k kubeconfigSecret) releaseDeleted(ctx context.Context, secret *corev1.Secret) error {
	namespace, err := k.scope.Runtime.Client.Kube.CoreV1().Namespaces().Get(ctx, secret.Namespace, metav1.GetOptions{})
	if err != nil || namespace.DeletionTimestamp != nil {
		return err
	}
	return store.DeleteHeldSecret(ctx, k.client(), secret)
}

func (k kubeconfigSecret) delete(ctx context.Context) error {
	secret, err := k.client().Get(ctx, k.name(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && !k.owns(secret) {
		return nil
	}
	if err != nil {
		return err
	}
	return store.DeleteHeldSecret(ctx, k.client(), secret)
}
