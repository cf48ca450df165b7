package effective

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// secretValue drops the newline at the end of a value that came from a file or from echo.
func secretValue(secret *corev1.Secret, key string) string {
	return strings.TrimRight(string(secret.Data[key]), "\r\n")
}

// readLogin reads a Secret with the keys username and password.
func readLogin(ctx context.Context, s *scope.Scope, name string, kind corev1.SecretType) (username, password string, err error) {
	if name == "" {
		return "", "", nil
	}
	secret, err := s.Secret(ctx, name, kind)
	if err != nil {
		return "", "", err
	}
	username, password = secretValue(secret, "username"), secretValue(secret, "password")
	if username == "" || password == "" {
		return "", "", drivers.InvalidConfig(fmt.Errorf("the Secret %q needs the keys username and password", name))
	}
	s.Redactor.Add(references.LoginForms(username, password)...)
	return username, password, nil
}

// ReadSnapshotKey returns the key in a Secret.
func ReadSnapshotKey(ctx context.Context, s *scope.Scope, name string) (string, error) {
	secret, err := s.Secret(ctx, name, v1.SecretTypeSnapshotKey)
	if err != nil {
		return "", err
	}
	key := secretValue(secret, v1.SnapshotKey)
	s.Redactor.Add(key)
	if len(key) < snapshot.ShortestKey {
		const message = "the Secret %q needs the key %s, with at least %d random characters"
		return "", drivers.InvalidConfig(fmt.Errorf(message, name, v1.SnapshotKey, snapshot.ShortestKey))
	}
	return key, nil
}

func readSnapshots(ctx context.Context, s *scope.Scope, given *v1.Snapshots) (config drivers.SnapshotConfig, err error) {
	if given != nil {
		config.Snapshots = *given
	}
	config.Key, err = ReadSnapshotKey(ctx, s, references.SnapshotKey(s.Cluster))
	if errors.Is(err, lifecycle.ErrNoSecret) && config.KeySecret == "" {
		config.Key = generatedKey(&s.State.State)
	} else if err != nil {
		return config, err
	}
	if config.S3 == nil {
		return config, nil
	}
	return WithBucketCredential(ctx, s, config)
}

// generatedKey returns the snapshot key of a cluster whose spec names none. If its Secret is deleted, it comes back with the same key.
func generatedKey(state *store.State) string {
	mac := hmac.New(sha256.New, state.Salt)
	mac.Write([]byte("snapshot key"))
	derived := hex.EncodeToString(mac.Sum(nil))
	if running := state.Running(); running != nil && running.Config.Snapshots.KeySecret == "" {
		return cmp.Or(running.Config.Snapshots.Key, derived)
	}
	return derived
}

// WithBucketCredential fills in the keys that the bucket's Secret has now.
func WithBucketCredential(ctx context.Context, s *scope.Scope, config drivers.SnapshotConfig) (drivers.SnapshotConfig, error) {
	secret, err := s.Secret(ctx, config.S3.CredentialSecret, v1.SecretTypeS3)
	if err != nil {
		return config, err
	}
	config.AccessKey = secretValue(secret, "accessKey")
	config.SecretKey = secretValue(secret, "secretKey")
	if config.AccessKey == "" || config.SecretKey == "" {
		return config, drivers.InvalidConfig(fmt.Errorf("the Secret %q needs the keys accessKey and secretKey", secret.Name))
	}
	return config, nil
}
