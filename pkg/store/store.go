package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// The keys of a state Secret. It has either the state itself or the index of its parts.
const (
	keyVersion = "formatVersion"
	keyState   = "state.json"
	keyParts   = "parts.json"
)

// ErrConflict means that another writer was first. Load again and redo the change.
var ErrConflict = errors.New("the state has changed since it was read")

// ErrForeign means that a Secret has the state's name and is not Slipway's.
var ErrForeign = errors.New("not a Slipway state Secret")

// Store reads and writes the state of clusters.
type Store struct{ secrets typedcorev1.SecretsGetter }

// New returns a Store. It caches nothing.
func New(secrets typedcorev1.SecretsGetter) *Store { return &Store{secrets: secrets} }

// Record is a cluster's State as it was read. Change it and give it to Save.
type Record struct {
	State
	namespace, cluster, name string
	// head is nil until the record is stored.
	head   *corev1.Secret
	stored []byte
}

// Stored reports whether the cluster has any state.
func (r *Record) Stored() bool { return r.head != nil }

// ResourceVersion is that of the state's Secret, or "" if there is none.
func (r *Record) ResourceVersion() string {
	if r.head == nil {
		return ""
	}
	return r.head.ResourceVersion
}

// Load reads a cluster's state. If it has none, the Record is empty and not Stored.
func (s *Store) Load(ctx context.Context, namespace, cluster string) (*Record, error) {
	r := &Record{namespace: namespace, cluster: cluster, name: v1.StateSecretName(cluster)}
	for seen := ""; ; seen = r.head.ResourceVersion {
		head, err := s.secrets.Secrets(namespace).Get(ctx, r.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			r.head = nil
			return r, nil
		}
		if err == nil {
			r.head = head
			err = s.read(ctx, r)
		}
		if err == nil {
			return r, nil
		}
		// A part is gone if a writer has replaced the state since its head was read.
		if !apierrors.IsNotFound(err) || seen == r.head.ResourceVersion {
			return nil, fmt.Errorf("read Secret %s: %w", r.name, err)
		}
	}
}

func (s *Store) read(ctx context.Context, r *Record) (err error) {
	if r.head.Type != v1.SecretTypeState {
		return fmt.Errorf("%w: its type is %s; rename it or the Cluster", ErrForeign, r.head.Type)
	}
	switch version, err := strconv.Atoi(string(r.head.Data[keyVersion])); {
	case err != nil || version < 1:
		return errors.New("it is damaged: it has no formatVersion")
	case version > FormatVersion:
		return fmt.Errorf("it has format version %d, and this Slipway reads up to %d; run a newer one", version, FormatVersion)
	}
	text := r.head.Data[keyState]
	if index, split := r.head.Data[keyParts]; split {
		if text, err = s.readParts(ctx, r, index); err != nil {
			return err
		}
	}
	if err := json.Unmarshal(text, &r.State); err != nil {
		return fmt.Errorf("it is damaged: %w", err)
	}
	// Fields that a newer Slipway added must not look like a change.
	r.stored, err = json.Marshal(r.State)
	return err
}

// Save stores a Record in full or not at all, and writes nothing if it is unchanged.
func (s *Store) Save(ctx context.Context, r *Record) error {
	text, err := json.Marshal(r.State)
	if err != nil {
		return err
	}
	if r.head != nil && bytes.Equal(text, r.stored) {
		return nil
	}
	err = s.write(ctx, r, text)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		err = ErrConflict
	}
	if err != nil {
		return fmt.Errorf("write Secret %s: %w", r.name, err)
	}
	return nil
}

func (r *Record) newSecret(name string) *corev1.Secret {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: name, Labels: map[string]string{}},
		Type:       v1.SecretTypeState,
	}
	// A copy for an orphaned cluster belongs to no Cluster, and has no finalizer.
	if r.cluster != "" {
		secret.Labels[v1.LabelCluster] = r.cluster
		secret.Finalizers = []string{v1.Finalizer}
	}
	return secret
}

func (s *Store) write(ctx context.Context, r *Record, text []byte) (err error) {
	head, hadParts := r.newSecret(r.name), false
	if r.head != nil {
		head = r.head.DeepCopy()
		_, hadParts = head.Data[keyParts]
	}
	head.Data = map[string][]byte{keyVersion: []byte(strconv.Itoa(FormatVersion))}
	if r.cluster == "" && r.Access != nil {
		head.Data[v1.KubeconfigKey] = []byte(r.Access.Kubeconfig)
	}
	split := len(text) > partBytes
	if !split {
		head.Data[keyState] = text
	} else if head.Data[keyParts], err = s.writeParts(ctx, r, text); err != nil {
		return err
	}
	if r.head == nil {
		head, err = s.secrets.Secrets(r.namespace).Create(ctx, head, metav1.CreateOptions{})
	} else {
		head, err = s.secrets.Secrets(r.namespace).Update(ctx, head, metav1.UpdateOptions{})
	}
	if err == nil {
		r.head, r.stored = head, text
	}
	if split || hadParts {
		// Parts that this misses are deleted by the next write or by Delete.
		_ = s.collectGarbage(ctx, r)
	}
	return err
}

// Keep stores a copy of a Record under another name, with the kubeconfig as a
// key of its own. The copy has no finalizer. One that exists is left as it is.
func (s *Store) Keep(ctx context.Context, r *Record, name string) error {
	if err := s.Save(ctx, &Record{State: r.State, namespace: r.namespace, name: name}); !errors.Is(err, ErrConflict) {
		return err
	}
	return nil
}

// KeepIn is Keep for a copy in another namespace, which labels tie to its cluster.
func (s *Store) KeepIn(ctx context.Context, r *Record, namespace, name string, labels map[string]string) error {
	if err := s.Keep(ctx, &Record{State: r.State, namespace: namespace}, name); err != nil {
		return err
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
	if err != nil {
		return err
	}
	if _, err := s.secrets.Secrets(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("label Secret %s/%s: %w", namespace, name, err)
	}
	return nil
}

// Delete removes a cluster's state.
func (s *Store) Delete(ctx context.Context, namespace, cluster string) error {
	secrets := s.secrets.Secrets(namespace)
	list, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + cluster, FieldSelector: "type=" + string(v1.SecretTypeState)})
	if err != nil {
		return fmt.Errorf("list the state Secrets of %s: %w", cluster, err)
	}
	// The head is deleted first. Parts without a head are harmless, but a head without its parts cannot be read.
	if i := slices.IndexFunc(list.Items, func(s corev1.Secret) bool { return s.Name == v1.StateSecretName(cluster) }); i > 0 {
		list.Items[0], list.Items[i] = list.Items[i], list.Items[0]
	}
	for i := range list.Items {
		if err := DeleteHeldSecret(ctx, secrets, &list.Items[i]); err != nil {
			return err
		}
	}
	return nil
}
