package memapi

import (
	"encoding/base64"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/internal/kube/install"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

type kind struct {
	schema.GroupVersionKind
	// structural is nil for the built-in Kubernetes kinds.
	structural *structuralschema.Structural
	hasStatus  bool
	namespaced bool
}

// kinds is keyed by resource name.
var kinds = sync.OnceValues(func() (map[string]kind, error) {
	all := map[string]kind{}
	for resource, name := range map[string]string{"secrets": "Secret", "configmaps": "ConfigMap", "namespaces": "Namespace", "events": "Event"} {
		all[resource] = kind{GroupVersionKind: corev1.SchemeGroupVersion.WithKind(name)}
	}
	definitions, err := install.CRDs()
	if err != nil {
		return nil, err
	}
	for _, definition := range definitions {
		version := definition.Spec.Versions[0]
		var internal apiextensions.JSONSchemaProps
		if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &internal, nil); err != nil {
			return nil, err
		}
		structural, err := structuralschema.NewStructural(&internal)
		if err != nil {
			return nil, err
		}
		all[definition.Spec.Names.Plural] = kind{
			GroupVersionKind: v1.GroupVersion.WithKind(definition.Spec.Names.Kind),
			structural:       structural,
			namespaced:       definition.Spec.Scope == apiextensionsv1.NamespaceScoped,
			hasStatus:        version.Subresources != nil && version.Subresources.Status != nil,
		}
	}
	return all, nil
})

// applyDefaults defaults an object as the API server does before it stores one.
func (k kind) applyDefaults(content *unstructured.Unstructured) error {
	content.SetGroupVersionKind(k.GroupVersionKind)
	if k.structural != nil {
		defaulting.PruneNonNullableNullsWithoutDefaults(content.Object, k.structural)
		defaulting.Default(content.Object, k.structural)
	}
	plain, _, err := unstructured.NestedStringMap(content.Object, "stringData")
	if err != nil {
		return err
	}
	delete(content.Object, "stringData")
	for name, value := range plain {
		encoded := base64.StdEncoding.EncodeToString([]byte(value))
		if err := unstructured.SetNestedField(content.Object, encoded, "data", name); err != nil {
			return err
		}
	}
	return nil
}
