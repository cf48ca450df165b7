package snapshots

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// KeptKeysNamespace is where keys outlive the namespace of their Cluster. It cannot be deleted, and tenants cannot read its Secrets.
const KeptKeysNamespace = metav1.NamespaceSystem

// RecordKeys adds the key and the bucket of the specs that the engine has been given to the state, before a newer spec replaces them.
func RecordKeys(state *store.State, cluster *v1.Cluster) {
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

// RecordSpec stores the spec that goes into snapshots, and has the engine told if it is new.
// After the first apply, that is only a spec which is applied in full, so that none which is held or has failed gets into a snapshot.
func RecordSpec(state *store.State, spec effective.Spec, held bool) (changed bool) {
	desired := spec.Desired
	if desired == nil || desired.Config.Snapshots.Key == "" {
		return false
	}
	if state.Applied != nil && (held || !state.IsApplied(desired) || !addons.Applied(state, desired)) {
		return false
	}
	written := spec.Declared.DeepCopy()
	// A snapshot has its own version.
	written.Version = ""
	if scope.Digest(nil, written) == scope.Digest(nil, state.Written) {
		return false
	}
	state.Written = written
	state.Membership = ""
	return true
}

// PublishKeys gives the user a Secret with the key that was generated for them, and one for each key that only older snapshots use.
func PublishKeys(ctx context.Context, s *scope.Scope) (out scope.Outcome, err error) {
	err = publishGeneratedKey(ctx, s)
	if apierrors.IsAlreadyExists(err) {
		const what = "the name of Secret %s, which this Cluster did not create; delete or rename it, or set spec.snapshots.keySecret"
		out.WaitForName(fmt.Sprintf(what, v1.SnapshotKeySecretName(s.Cluster.Name)))
		err = nil
	}
	return out, errors.Join(err, publishFormerKeys(ctx, s))
}

func publishGeneratedKey(ctx context.Context, s *scope.Scope) error {
	spec, name := s.State.Running(), v1.SnapshotKeySecretName(s.Cluster.Name)
	if spec == nil || spec.Config.Snapshots.Key == "" || spec.Config.Snapshots.KeySecret != "" {
		return nil
	}
	if _, err := s.Secret(ctx, name, v1.SecretTypeSnapshotKey); !errors.Is(err, lifecycle.ErrNoSecret) {
		return err
	}
	labels := map[string]string{v1.LabelCluster: s.Cluster.Name}
	return scope.IgnoreTerminatingNamespace(createKeySecret(ctx, s, s.Cluster.Namespace, name, spec.Config.Snapshots.Key, labels))
}

func publishFormerKeys(ctx context.Context, s *scope.Scope) error {
	for _, key := range s.State.SnapshotKeys {
		inUse := func(spec *store.Spec) bool { return spec != nil && spec.Config.Snapshots.Key == key }
		if inUse(s.State.Applied) || inUse(s.State.Attempt) {
			continue
		}
		name := keptKeyName(s.Ref(), key)
		_, err := s.Secret(ctx, name, v1.SecretTypeSnapshotKey)
		if errors.Is(err, lifecycle.ErrNoSecret) {
			const subject = "the snapshot key has changed; the one that older snapshots need is"
			err = scope.IgnoreTerminatingNamespace(keepKey(ctx, s, s.Cluster.Namespace, name, key, subject))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// KeptKeyLabels returns the labels of a Secret with keys that outlive their Cluster.
func KeptKeyLabels(cluster drivers.Ref) map[string]string {
	return map[string]string{v1.LabelKeptKeys: "1", v1.LabelKeptForNamespace: cluster.Namespace, v1.LabelKeptForCluster: cluster.Name}
}

// keptKeyName names the Secret of one snapshot key. The key is random and long, so its hash reveals nothing.
func keptKeyName(cluster drivers.Ref, key string) string {
	return fmt.Sprintf("%s-%.5x", v1.SnapshotKeySecretName(cluster.Name), sha256.Sum256([]byte(cluster.ID+key)))
}

func createKeySecret(ctx context.Context, s *scope.Scope, namespace, name, key string, labels map[string]string) error {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, Annotations: map[string]string{v1.AnnotationClusterID: s.Ref().ID}},
		Type:       v1.SecretTypeSnapshotKey,
		StringData: map[string]string{v1.SnapshotKey: key},
	}
	_, err := s.Runtime.Client.Kube.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
	return err
}

// keepKey stores a snapshot key in a Secret of its own, unless there is one.
func keepKey(ctx context.Context, s *scope.Scope, namespace, name, key, subject string) error {
	err := createKeySecret(ctx, s, namespace, name, key, KeptKeyLabels(s.Ref()))
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("keep a snapshot key in Secret %s/%s: %w", namespace, name, err)
	}
	AnnounceKept(s, namespace, name, subject)
	return nil
}

// AnnounceKept records an event that starts with the subject and its verb.
// The Secret gets the event too, since a namespace that is being deleted takes none.
func AnnounceKept(s *scope.Scope, namespace, name, subject string) {
	message := fmt.Sprintf("%s kept in Secret %s of namespace %s", subject, name, namespace)
	s.Event("KeysKept", message)
	if namespace != s.Cluster.Namespace {
		secret := &corev1.Secret{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
		s.Runtime.Events.Event(secret, corev1.EventTypeNormal, "KeysKept", message)
	}
}

// KeepOrDeleteKeys keeps the keys of a deleted Cluster if snapshots may outlive it, in a bucket or on orphaned machines. Otherwise it deletes them.
func KeepOrDeleteKeys(ctx context.Context, s *scope.Scope) error {
	// A bucket in a spec that was never applied counts too, since keeping a key loses nothing.
	given := s.Cluster.Spec.Snapshots
	hasBucket := s.State.HadBucket || given != nil && given.S3 != nil
	stateLost := !s.State.Stored() && policy.Initialized(s.Cluster)
	if !hasBucket && !stateLost && policy.OfTerminating(s.Cluster) != policy.Orphaned {
		return deleteKeys(ctx, s)
	}
	keys := s.State.SnapshotKeys
	if stateLost {
		key, err := effective.ReadSnapshotKey(ctx, s, references.SnapshotKey(s.Cluster))
		if err == nil {
			keys = []string{key}
		} else if !errors.Is(err, lifecycle.ErrNoSecret) && !errors.Is(err, drivers.ErrInvalidConfig) {
			return err
		}
	}
	// The Secrets in the Cluster's namespace stay too, but that namespace may be deleted now or later.
	for _, key := range keys {
		name := s.Cluster.Namespace + "." + keptKeyName(s.Ref(), key)
		if err := keepKey(ctx, s, KeptKeysNamespace, name, key, "a key to the snapshots of cluster "+s.Ref().String()+" is"); err != nil {
			return err
		}
	}
	return nil
}

// deleteKeys deletes only the Secrets that were created for this very cluster.
func deleteKeys(ctx context.Context, s *scope.Scope) error {
	names := []string{v1.SnapshotKeySecretName(s.Cluster.Name)}
	for _, key := range s.State.SnapshotKeys {
		names = append(names, keptKeyName(s.Ref(), key))
	}
	for _, name := range names {
		secret, err := s.Secret(ctx, name, v1.SecretTypeSnapshotKey)
		if err == nil && secret.Annotations[v1.AnnotationClusterID] == s.Ref().ID && !usedByAnotherCluster(s, name) {
			err = s.Runtime.Client.Kube.CoreV1().Secrets(secret.Namespace).Delete(ctx, name, metav1.DeleteOptions{})
		}
		if err != nil && !errors.Is(err, lifecycle.ErrNoSecret) && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func usedByAnotherCluster(s *scope.Scope, keySecret string) bool {
	return slices.ContainsFunc(s.Runtime.Clusters.InNamespace(s.Cluster.Namespace), func(other *v1.Cluster) bool {
		return other.Name != s.Cluster.Name && references.SnapshotKey(other) == keySecret
	})
}
