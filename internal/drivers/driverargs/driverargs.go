// Package driverargs converts resources to the arguments of driver calls.
package driverargs

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// EnsureID gives a Cluster or Machine an ID, unless it has one.
func EnsureID(object *metav1.ObjectMeta) {
	if object.Annotations[v1.AnnotationID] == "" {
		id := make([]byte, 8)
		_, _ = rand.Read(id)
		metav1.SetMetaDataAnnotation(object, v1.AnnotationID, hex.EncodeToString(id))
	}
}

// Ref identifies a Cluster or Machine.
func Ref(object metav1.Object) drivers.Ref {
	return drivers.Ref{Namespace: object.GetNamespace(), Name: object.GetName(), ID: object.GetAnnotations()[v1.AnnotationID]}
}

// Machine describes a Machine to its driver.
func Machine(m *v1.Machine, credential drivers.Credential) drivers.Machine {
	return drivers.Machine{
		Ref:        Ref(m),
		Cluster:    drivers.Ref{Namespace: m.Namespace, Name: m.Spec.ClusterName, ID: m.Annotations[v1.AnnotationClusterID]},
		Roles:      m.Spec.Roles,
		Zone:       m.Spec.Zone,
		Config:     Config(m.Spec.Config),
		Credential: credential,
		ProviderID: m.Spec.ProviderID,
	}
}

// Config returns a driver's config as JSON, or nil if there is none.
func Config(config *runtime.RawExtension) json.RawMessage {
	if config == nil || string(config.Raw) == "{}" || string(config.Raw) == "null" {
		return nil
	}
	return config.Raw
}

// Credential reads the Secret that a spec names for a driver. It returns nil for an empty name.
func Credential(ctx context.Context, secrets *lifecycle.Secrets, driver drivers.Info, namespace, name string) (drivers.Credential, error) {
	if name == "" {
		return nil, nil
	}
	secret, err := secrets.Get(ctx, namespace, name, cmp.Or(driver.CredentialType, v1.SecretTypeCredential))
	if err != nil {
		return nil, err
	}
	return secret.Data, nil
}

type namespaceKey struct{}

// WithNamespace records the tenant of a driver call whose arguments name no cluster or machine.
func WithNamespace(ctx context.Context, namespace string) context.Context {
	return context.WithValue(ctx, namespaceKey{}, namespace)
}

// NamespaceOf returns what WithNamespace was given, or "".
func NamespaceOf(ctx context.Context) string {
	namespace, _ := ctx.Value(namespaceKey{}).(string)
	return namespace
}
