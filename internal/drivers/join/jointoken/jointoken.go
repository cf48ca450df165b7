// Package jointoken stores join tokens, and the public keys of joined hosts, in Secrets.
package jointoken

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"slipway.dev/slipway/internal/drivers/driverargs"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// The types of those Secrets.
const (
	TypeToken corev1.SecretType = "slipway.dev/join-token"
	TypeHost  corev1.SecretType = "slipway.dev/join-host"
)

const (
	formatVersion = 1
	dataKey       = "value"
)

// ErrNone is returned for every rejected token or key, so that an unauthenticated client cannot learn the reason.
var ErrNone = errors.New("the token or key is wrong, has expired or was revoked")

// Record is a join token or a joined host. It holds the SHA-256 of the token's secret or of the host's public key.
type Record struct {
	FormatVersion int         `json:"formatVersion"`
	SHA256        string      `json:"sha256"`
	Cluster       drivers.Ref `json:"cluster"`
	// Roles and Expires are set for a token.
	Roles   []v1.Role `json:"roles,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	// Machine is set for a host, and for a token that is limited to one Machine. Connected is true once the host has opened a tunnel.
	Machine   drivers.Ref `json:"machine,omitzero"`
	Connected bool        `json:"connected,omitempty"`
	// Command is the join command of a token that is limited to one Machine. It contains the token's secret.
	Command string `json:"command,omitempty"`

	secret *corev1.Secret
}

// Store reads and writes Records.
type Store struct{ Secrets typedcorev1.SecretsGetter }

func decode(secret *corev1.Secret) (*Record, error) {
	r := &Record{secret: secret}
	// Someone who can write the Secret must not gain rights in another namespace.
	err := json.Unmarshal(secret.Data[dataKey], r)
	if err != nil || r.Cluster.Namespace != secret.Namespace || secret.Type == TypeHost && r.Machine.Namespace != secret.Namespace {
		return nil, fmt.Errorf("the Secret %s is damaged", secret.Name)
	}
	if r.FormatVersion > formatVersion {
		return nil, fmt.Errorf("the Secret %s has format version %d, and this Slipway reads up to %d", secret.Name, r.FormatVersion, formatVersion)
	}
	return r, nil
}

func (s Store) get(ctx context.Context, kind corev1.SecretType, namespace, name string) (*Record, error) {
	if len(utilvalidation.IsDNS1123Label(namespace))+len(utilvalidation.IsDNS1123Subdomain(name)) > 0 {
		return nil, ErrNone
	}
	secret, err := s.Secrets.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && secret.Type != kind {
		return nil, ErrNone
	}
	if err != nil {
		return nil, err
	}
	return decode(secret)
}

// Save creates or updates a Record.
func (s Store) Save(ctx context.Context, r *Record) error {
	r.FormatVersion = formatVersion
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	r.secret.Data = map[string][]byte{dataKey: text}
	r.secret.Labels = map[string]string{v1.LabelCluster: r.Cluster.Name}
	if secrets := s.Secrets.Secrets(r.Cluster.Namespace); r.secret.UID == "" {
		_, err = secrets.Create(ctx, r.secret, metav1.CreateOptions{})
	} else {
		_, err = secrets.Update(ctx, r.secret, metav1.UpdateOptions{})
	}
	return err
}

// Delete deletes a Record.
func (s Store) Delete(ctx context.Context, r *Record) error {
	return store.DeleteHeldSecret(ctx, s.Secrets.Secrets(r.secret.Namespace), r.secret)
}

// List returns the readable Records of one type in all namespaces.
func (s Store) List(ctx context.Context, kind corev1.SecretType) (all []*Record, err error) {
	list, err := s.Secrets.Secrets("").List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(kind)})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		if r, err := decode(&list.Items[i]); err == nil {
			all = append(all, r)
		}
	}
	return all, nil
}

func sum(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

// NewToken returns a token, and the name of the Secret whose deletion revokes it.
func (s Store) NewToken(ctx context.Context, cluster *v1.Cluster, roles []v1.Role, expires time.Time) (token, name string, err error) {
	secret, name := rand.Text(), cluster.Name+"-token-"+strings.ToLower(rand.Text()[:6])
	owner := metav1.OwnerReference{APIVersion: v1.GroupVersion.String(), Kind: "Cluster", Name: cluster.Name, UID: cluster.UID}
	return cluster.Namespace + "." + name + "." + secret, name, s.Save(ctx, &Record{
		SHA256: sum(secret), Cluster: driverargs.Ref(cluster), Roles: roles, Expires: expires,
		secret: &corev1.Secret{Type: TypeToken, ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{owner}}},
	})
}

// Token returns the Record of a token that is valid now.
func (s Store) Token(ctx context.Context, token string) (*Record, error) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return nil, ErrNone
	}
	r, err := s.get(ctx, TypeToken, parts[0], parts[1])
	if err == nil && (subtle.ConstantTimeCompare([]byte(r.SHA256), []byte(sum(parts[2]))) != 1 || time.Now().After(r.Expires)) {
		return nil, ErrNone
	}
	return r, err
}

// Admit records the key of a machine's host. The finalizer keeps it until the host is clean.
func (s Store) Admit(ctx context.Context, m drivers.Machine, key string) error {
	return s.Save(ctx, &Record{SHA256: key, Cluster: m.Cluster, Machine: m.Ref,
		secret: &corev1.Secret{Type: TypeHost, ObjectMeta: metav1.ObjectMeta{Name: m.Name + "-host-key", Finalizers: []string{v1.Finalizer}}}})
}

// Host returns the Record of a machine's host.
func (s Store) Host(ctx context.Context, namespace, machine string) (*Record, error) {
	r, err := s.get(ctx, TypeHost, namespace, machine+"-host-key")
	if err == nil && r.Machine.Name != machine {
		return nil, ErrNone
	}
	return r, err
}
