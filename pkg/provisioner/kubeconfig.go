package provisioner

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

// ownsKubeconfig tells the Secret that the provisioner made from one that a person gave the same name.
func (s *pass) ownsKubeconfig(secret *corev1.Secret) bool {
	return secret.Type == v1.SecretTypeKubeconfig && secret.Annotations[v1.AnnotationClusterID] == s.ref().ID
}

func (s *pass) publishKubeconfig(ctx context.Context) error {
	name, access := v1.KubeconfigSecretName(s.cluster.Name), s.state.Access
	if access == nil || access.Kubeconfig == "" || name == s.cluster.Spec.Engine.CredentialSecret {
		return nil
	}
	secrets := s.runtime.Client.Kube.CoreV1().Secrets(s.cluster.Namespace)
	secret, err := s.runtime.Secrets.Get(ctx, s.cluster.Namespace, name, v1.SecretTypeKubeconfig)
	data := map[string][]byte{v1.KubeconfigKey: []byte(access.Kubeconfig)}
	switch {
	case errors.Is(err, lifecycle.ErrNoSecret):
		_, err = secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Name: name, Finalizers: []string{v1.Finalizer},
				Labels:      map[string]string{v1.LabelCluster: s.cluster.Name},
				Annotations: map[string]string{v1.AnnotationClusterID: s.ref().ID},
			},
			Type: v1.SecretTypeKubeconfig, Data: data,
		}, metav1.CreateOptions{})
	case err != nil:
	case !s.ownsKubeconfig(secret):
		err = apierrors.NewAlreadyExists(corev1.Resource("secrets"), name)
	case secret.DeletionTimestamp != nil:
		return s.renewKubeconfig(ctx, secret)
	case !slices.Equal(secret.Data[v1.KubeconfigKey], data[v1.KubeconfigKey]):
		secret = secret.DeepCopy()
		secret.Data = data
		if _, err = secrets.Update(ctx, secret, metav1.UpdateOptions{}); apierrors.IsConflict(err) {
			return nil
		}
	}
	if apierrors.IsAlreadyExists(err) {
		s.wait("Conflict", fmt.Sprintf("the name of Secret %s, which this Cluster did not make; delete or rename it", name))
		s.again(recheck)
	} else if err != nil {
		return fmt.Errorf("write Secret %s: %w", name, err)
	}
	return nil
}

// renewKubeconfig lets a deleted Secret go so that the next pass makes it anew,
// unless its namespace is being deleted, where none could be made.
func (s *pass) renewKubeconfig(ctx context.Context, secret *corev1.Secret) error {
	core := s.runtime.Client.Kube.CoreV1()
	namespace, err := core.Namespaces().Get(ctx, secret.Namespace, metav1.GetOptions{})
	if err != nil || namespace.DeletionTimestamp != nil {
		return err
	}
	return store.DeleteHeldSecret(ctx, core.Secrets(secret.Namespace), secret)
}

func (s *pass) deleteKubeconfig(ctx context.Context) error {
	secrets := s.runtime.Client.Kube.CoreV1().Secrets(s.cluster.Namespace)
	secret, err := secrets.Get(ctx, v1.KubeconfigSecretName(s.cluster.Name), metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && !s.ownsKubeconfig(secret) {
		return nil
	}
	if err != nil {
		return err
	}
	return store.DeleteHeldSecret(ctx, secrets, secret)
}
