package provisioner

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// secretValue drops the newline that a value from a file or from echo ends in.
func secretValue(secret *corev1.Secret, key string) string {
	return strings.TrimRight(string(secret.Data[key]), "\r\n")
}

func (s *pass) snapshotKey(ctx context.Context, name string) (string, error) {
	secret, err := s.runtime.Secrets.Get(ctx, s.cluster.Namespace, name, v1.SecretTypeSnapshotKey)
	if err != nil {
		return "", err
	}
	key := secretValue(secret, v1.SnapshotKey)
	if s.secrets.Add(key); len(key) < snapshot.ShortestKey {
		return "", drivers.InvalidConfig(fmt.Errorf("the Secret %q needs the key %s, with at least %d random characters", name, v1.SnapshotKey, snapshot.ShortestKey))
	}
	return key, nil
}

func (s *pass) resolveSnapshots(ctx context.Context) (config drivers.SnapshotConfig, err error) {
	if _, keeps := drivers.As[drivers.Snapshotter](s.engine); !keeps {
		return config, nil
	}
	if given := s.cluster.Spec.Snapshots; given != nil {
		config.Snapshots = *given.DeepCopy()
	}
	config.Key, err = s.snapshotKey(ctx, references.SnapshotKey(s.cluster))
	if errors.Is(err, lifecycle.ErrNoSecret) && config.KeySecret == "" {
		// A Secret that was deleted comes back with the key that it had.
		mac := hmac.New(sha256.New, s.state.Salt)
		mac.Write([]byte("snapshot key"))
		if config.Key, err = hex.EncodeToString(mac.Sum(nil)), nil; s.running() != nil && s.running().Config.Snapshots.KeySecret == "" {
			config.Key = cmp.Or(s.running().Config.Snapshots.Key, config.Key)
		}
	}
	if err != nil || config.S3 == nil {
		return config, err
	}
	return s.withBucketCredential(ctx, config)
}

// withBucketCredential fills in the keys that the bucket's Secret has now.
func (s *pass) withBucketCredential(ctx context.Context, config drivers.SnapshotConfig) (drivers.SnapshotConfig, error) {
	secret, err := s.runtime.Secrets.Get(ctx, s.cluster.Namespace, config.S3.CredentialSecret, v1.SecretTypeS3)
	if err != nil {
		return config, err
	}
	if config.AccessKey, config.SecretKey = secretValue(secret, "accessKey"), secretValue(secret, "secretKey"); config.AccessKey == "" || config.SecretKey == "" {
		return config, drivers.InvalidConfig(fmt.Errorf("the Secret %q needs the keys accessKey and secretKey", secret.Name))
	}
	return config, nil
}

// publishSnapshotKey gives a person the key that was generated for them, and those that older snapshots need.
func (s *pass) publishSnapshotKey(ctx context.Context) error {
	return errors.Join(s.publishGeneratedKey(ctx), s.publishFormerKeys(ctx))
}

func (s *pass) publishGeneratedKey(ctx context.Context) error {
	spec, name := s.running(), v1.SnapshotKeySecretName(s.cluster.Name)
	if spec == nil || spec.Config.Snapshots.Key == "" || spec.Config.Snapshots.KeySecret != "" {
		return nil
	}
	if _, err := s.runtime.Secrets.Get(ctx, s.cluster.Namespace, name, v1.SecretTypeSnapshotKey); !errors.Is(err, lifecycle.ErrNoSecret) {
		return err
	}
	_, err := s.runtime.Client.Kube.CoreV1().Secrets(s.cluster.Namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelCluster: s.cluster.Name}, Annotations: map[string]string{v1.AnnotationClusterID: s.ref().ID}},
		Type:       v1.SecretTypeSnapshotKey, StringData: map[string]string{v1.SnapshotKey: spec.Config.Snapshots.Key},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		s.wait("Conflict", fmt.Sprintf("the name of Secret %s, which this Cluster did not make; delete or rename it, or set spec.snapshots.keySecret", name))
		s.again(recheck)
		return nil
	}
	return unlessNamespaceGoes(err)
}

// keepWritten has the engine told of a spec once that is applied, so that none which is held or has failed goes into a snapshot.
// It also records the keys and buckets that snapshots have had, before a newer spec replaces them.
func (s *pass) keepWritten() {
	state := s.state
	rememberSnapshotKeys(&state.State, s.cluster)
	s.secrets.Add(state.SnapshotKeys...)
	if s.desired == nil || s.desired.Config.Snapshots.Key == "" || state.Applied != nil && (!s.specApplied() || s.plan != nil) {
		return
	}
	written := s.cluster.Spec.DeepCopy()
	// The version is the snapshot's own.
	if written.Version = ""; digest(nil, written) != digest(nil, state.Written) {
		state.Written, state.Membership = written, ""
		s.again(0)
	}
}

// recovery is the applied spec with the Secrets that it names.
func (s *pass) recovery(ctx context.Context, applied *store.Spec) (json.RawMessage, error) {
	if applied.Config.Snapshots.Key == "" || s.state.Written == nil {
		return nil, nil
	}
	spec := s.state.Written
	saved := snapshot.Recovery{Spec: *spec}
	kinds := map[string]corev1.SecretType{}
	for _, registry := range spec.Registries {
		kinds[registry.CredentialSecret] = v1.SecretTypeRegistry
	}
	for _, addon := range spec.Addons {
		if kinds[addon.Secret] = v1.SecretTypeAddon; addon.Chart != nil {
			kinds[addon.Chart.Secret], kinds[addon.Chart.ValuesSecret], kinds[addon.Chart.CredentialSecret] = v1.SecretTypeAddon, v1.SecretTypeAddon, v1.SecretTypeRegistry
		}
	}
	// The company's authority stays out: it is worth more than the cluster, which does not need it to read its data.
	if spec.Proxy != nil {
		kinds[spec.Proxy.CredentialSecret] = v1.SecretTypeProxy
	}
	for _, machine := range spec.Machines() {
		if driver, err := s.drivers.MachineDriver(machine.Driver); err == nil {
			kinds[machine.CredentialSecret], kinds[machine.Bootstrap.Secret] = cmp.Or(driver.Info().CredentialType, v1.SecretTypeCredential), v1.SecretTypeBootstrap
		}
	}
	for _, name := range references.Values(spec).Secrets {
		kinds[name] = v1.SecretTypeConfig
	}
	var err error
	if saved.ConfigMaps, err = s.namedConfigMaps(ctx, spec); err != nil {
		return nil, err
	}
	delete(kinds, "")
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		if secret, err := s.runtime.Secrets.Get(ctx, s.cluster.Namespace, name, kinds[name]); err == nil {
			saved.Secrets = append(saved.Secrets, corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: secret.Type, Data: secret.Data})
		} else if !errors.Is(err, lifecycle.ErrNoSecret) {
			return nil, err
		}
	}
	if s.state.Applied != nil {
		asApplied(&saved, s.state.Applied.Config)
	}
	return json.Marshal(saved)
}
