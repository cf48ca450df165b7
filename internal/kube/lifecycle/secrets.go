package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// ErrNoSecret means that no Secret has the requested name and type.
var ErrNoSecret = errors.New("no such Secret")

type noSecretError struct{ text string }

func (e noSecretError) Error() string { return e.text }
func (e noSecretError) Unwrap() error { return ErrNoSecret }

// Secrets caches the Secrets that a spec can name, and no others.
type Secrets struct {
	runtime   *Runtime
	informers map[corev1.SecretType]cache.SharedIndexInformer
	// Assumed overrides the stored Secrets of the same names, for a dry run. Set it before the first use.
	Assumed []*corev1.Secret
}

func newSecretInformer(r *Runtime, kind corev1.SecretType) cache.SharedIndexInformer {
	return informers.NewFilteredSecretInformer(r.Client.Kube, r.Namespace, 0, nil, func(o *metav1.ListOptions) {
		o.FieldSelector = fields.OneTermEqualSelector("type", string(kind)).String()
	})
}

func newSecrets(r *Runtime) *Secrets {
	s := &Secrets{runtime: r, informers: map[corev1.SecretType]cache.SharedIndexInformer{}}
	for _, kind := range []corev1.SecretType{
		v1.SecretTypeCredential, v1.SecretTypeKubeconfig, v1.SecretTypeRegistry, v1.SecretTypeAddon, v1.SecretTypeBootstrap,
		v1.SecretTypeS3, v1.SecretTypeConfig, v1.SecretTypeSnapshotKey, v1.SecretTypeProxy, v1.SecretTypeCA,
	} {
		informer := newSecretInformer(r, kind)
		// SetTransform fails only on an informer that has started.
		_ = informer.SetTransform(withoutManagedFields)
		s.informers[kind] = informer
		r.starts = append(r.starts, func(ctx context.Context) error {
			go informer.RunWithContext(ctx)
			return nil
		})
	}
	return s
}

// Get returns a Secret of the given type. The object is shared, so callers must not modify it.
// A cache miss goes to the API server, so a lagging watch never causes ErrNoSecret.
func (s *Secrets) Get(ctx context.Context, namespace, name string, kind corev1.SecretType) (*corev1.Secret, error) {
	if i := slices.IndexFunc(s.Assumed, func(a *corev1.Secret) bool { return a.Namespace == namespace && a.Name == name && a.Type == kind }); i >= 0 {
		return s.Assumed[i], nil
	}
	if informer, ok := s.informers[kind]; ok {
		if item, exists, err := informer.GetStore().GetByKey(key(namespace, name)); err == nil && exists {
			return item.(*corev1.Secret), nil
		}
	}
	secret, err := s.runtime.Client.Kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && secret.Type != kind:
		// Both cases give the same message, so that a spec cannot be used to learn which other Secrets exist.
		return nil, noSecretError{fmt.Sprintf("there is no Secret %q of type %s in namespace %s", name, kind, namespace)}
	case err != nil:
		return nil, fmt.Errorf("read Secret %q: %w", name, err)
	}
	return secret, nil
}

// Watch calls changed for each change to a cached Secret. changed must not block.
func (s *Secrets) Watch(changed func(namespace, name string)) {
	handler := eventHandler(func(before, after *corev1.Secret) {
		secret := cmp.Or(after, before)
		changed(secret.Namespace, secret.Name)
	})
	s.runtime.starts = append(s.runtime.starts, func(context.Context) error {
		for _, informer := range s.informers {
			if _, err := informer.AddEventHandler(handler); err != nil {
				return err
			}
		}
		return nil
	})
}

// WatchState calls changed for each change to a state Secret. Only the name and the resourceVersion are cached.
// The version is empty for a deleted Secret. Call WatchState before Run. changed must not block.
func (s *Secrets) WatchState(changed func(namespace, cluster, version string)) {
	informer := newSecretInformer(s.runtime, v1.SecretTypeState)
	s.runtime.starts = append(s.runtime.starts, func(ctx context.Context) error {
		transformErr := informer.SetTransform(func(item any) (any, error) {
			if secret, ok := item.(*corev1.Secret); ok {
				item = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: secret.Namespace, Name: secret.Name, ResourceVersion: secret.ResourceVersion}}
			}
			return item, nil
		})
		_, err := informer.AddEventHandler(eventHandler(func(before, after *corev1.Secret) {
			secret, version := before, ""
			if after != nil {
				secret, version = after, after.ResourceVersion
			}
			if cluster, head := strings.CutSuffix(secret.Name, v1.StateSecretName("")); head {
				changed(secret.Namespace, cluster, version)
			}
		}))
		go informer.RunWithContext(ctx)
		return errors.Join(transformErr, err)
	})
}
