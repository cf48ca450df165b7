package provisioner

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// keptKeysNamespace is where keys outlive the namespace of their Cluster. It cannot be deleted, and tenants cannot read its Secrets.
const keptKeysNamespace = metav1.NamespaceSystem

// rememberSnapshotKeys adds the key and the bucket of the specs that the engine has been given to the state.
func rememberSnapshotKeys(state *store.State, cluster *v1.Cluster) {
	// An earlier release kept no such record, so a cluster that was edited under it may have had a bucket.
	unrecorded := state.Applied != nil && state.Applied.Config.Snapshots.Key != "" && len(state.SnapshotKeys) == 0
	state.HadBucket = state.HadBucket || unrecorded && cluster.Generation > 1
	for _, spec := range []*store.Spec{state.Applied, state.Attempt} {
		if spec == nil {
			continue
		}
		config := spec.Config.Snapshots
		state.HadBucket = state.HadBucket || config.S3 != nil
		if config.Key != "" && !slices.Contains(state.SnapshotKeys, config.Key) {
			state.SnapshotKeys = append(state.SnapshotKeys, config.Key)
		}
	}
}

func keptKeyLabels(cluster drivers.Ref) map[string]string {
	return map[string]string{v1.LabelKeptKeys: "1", v1.LabelKeptForNamespace: cluster.Namespace, v1.LabelKeptForCluster: cluster.Name}
}

// keptKeyName names the Secret of one snapshot key. The key is random and long, so its hash reveals nothing.
func keptKeyName(cluster drivers.Ref, key string) string {
	return fmt.Sprintf("%s-%.5x", v1.SnapshotKeySecretName(cluster.Name), sha256.Sum256([]byte(cluster.ID+key)))
}

// keepKey stores a snapshot key in a Secret of its own, unless there is one. what starts the event's sentence.
func (s *pass) keepKey(ctx context.Context, namespace, name, key, what string) error {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: keptKeyLabels(s.ref()), Annotations: map[string]string{v1.AnnotationClusterID: s.ref().ID}},
		Type:       v1.SecretTypeSnapshotKey,
		StringData: map[string]string{v1.SnapshotKey: key},
	}
	_, err := s.runtime.Client.Kube.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("keep a snapshot key in Secret %s/%s: %w", namespace, name, err)
	}
	s.announceKept(namespace, name, what)
	return nil
}

// announceKept records the event on the Secret too, since a namespace that is being deleted takes no events.
func (s *pass) announceKept(namespace, name, what string) {
	message := fmt.Sprintf("%s kept in Secret %s of namespace %s", what, name, namespace)
	s.runtime.Events.Event(s.cluster, corev1.EventTypeNormal, "KeysKept", message)
	if namespace != s.cluster.Namespace {
		secret := &corev1.Secret{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
		s.runtime.Events.Event(secret, corev1.EventTypeNormal, "KeysKept", message)
	}
}

// publishFormerKeys keeps a Secret for each key that the cluster no longer uses, since its older snapshots do.
func (s *pass) publishFormerKeys(ctx context.Context) error {
	for _, key := range s.state.SnapshotKeys {
		inUse := func(spec *store.Spec) bool { return spec != nil && spec.Config.Snapshots.Key == key }
		if inUse(s.state.Applied) || inUse(s.state.Attempt) {
			continue
		}
		name := keptKeyName(s.ref(), key)
		_, err := s.runtime.Secrets.Get(ctx, s.cluster.Namespace, name, v1.SecretTypeSnapshotKey)
		if errors.Is(err, lifecycle.ErrNoSecret) {
			err = unlessNamespaceGoes(s.keepKey(ctx, s.cluster.Namespace, name, key, "the snapshot key has changed; the one that older snapshots need is"))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// settleSnapshotKeys keeps the keys of snapshots that outlive the Cluster, in a bucket or on orphaned machines, and else deletes them.
func (s *pass) settleSnapshotKeys(ctx context.Context) error {
	given := s.cluster.Spec.Snapshots
	hasBucket := s.state.HadBucket || given != nil && given.S3 != nil
	stateLost := !s.state.Stored() && policy.Initialized(s.cluster)
	if !hasBucket && !stateLost && policy.OfTerminating(s.cluster) != policy.Orphaned {
		return s.deleteSnapshotKeys(ctx)
	}
	keys := s.state.SnapshotKeys
	if stateLost {
		key, err := s.snapshotKey(ctx, references.SnapshotKey(s.cluster))
		if err == nil {
			keys = []string{key}
		} else if !errors.Is(err, lifecycle.ErrNoSecret) && !errors.Is(err, drivers.ErrInvalidConfig) {
			return err
		}
	}
	// The Secrets in the Cluster's namespace stay too, but that namespace may be deleted now or later.
	for _, key := range keys {
		name := s.cluster.Namespace + "." + keptKeyName(s.ref(), key)
		if err := s.keepKey(ctx, keptKeysNamespace, name, key, "a key to the snapshots of cluster "+s.ref().String()+" is"); err != nil {
			return err
		}
	}
	return nil
}

// deleteSnapshotKeys deletes only the Secrets that were created for this very cluster.
func (s *pass) deleteSnapshotKeys(ctx context.Context) error {
	names := []string{v1.SnapshotKeySecretName(s.cluster.Name)}
	for _, key := range s.state.SnapshotKeys {
		names = append(names, keptKeyName(s.ref(), key))
	}
	for _, name := range names {
		secret, err := s.runtime.Secrets.Get(ctx, s.cluster.Namespace, name, v1.SecretTypeSnapshotKey)
		if err == nil && secret.Annotations[v1.AnnotationClusterID] == s.ref().ID && !s.sharedKeySecret(name) {
			err = s.runtime.Client.Kube.CoreV1().Secrets(secret.Namespace).Delete(ctx, name, metav1.DeleteOptions{})
		}
		if err != nil && !errors.Is(err, lifecycle.ErrNoSecret) && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// sharedKeySecret reports whether another Cluster of the namespace names a Secret as its keySecret.
func (s *pass) sharedKeySecret(name string) bool {
	return slices.ContainsFunc(s.runtime.Clusters.List(), func(other *v1.Cluster) bool {
		return other.Namespace == s.cluster.Namespace && other.Name != s.cluster.Name && references.SnapshotKey(other) == name
	})
}
