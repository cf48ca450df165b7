package manifest

import (
	"context"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"slipway.dev/slipway/internal/kube/install"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

type props = apiextensionsv1.JSONSchemaProps

// Kind is a kind of resource that a file may hold.
type Kind struct {
	Resource   schema.GroupVersionResource
	Namespaced bool
	// written is the schema of what people may write.
	written *props
	// rules is nil for the kinds of Kubernetes itself.
	rules func() (*rules, error)
}

// rules are a CRD's schema, compiled as the API server compiles it.
type rules struct {
	structural *structuralschema.Structural
	schema     validation.SchemaValidator
	cel        *cel.Validator
}

var (
	text     = props{Type: "string"}
	texts    = props{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Schema: &text}}
	anything = props{XPreserveUnknownFields: new(true)}
	// setByServer are the fields of an export that mean nothing in another place or at another time.
	setByServer = []string{
		"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink",
	}
)

func resource(fields map[string]props) *props {
	metadata := map[string]props{
		"name": text, "namespace": text, "labels": texts, "annotations": texts, "ownerReferences": anything,
		"finalizers": {Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &text}},
	}
	for _, name := range setByServer {
		metadata[name] = anything
	}
	fields["apiVersion"], fields["kind"], fields["status"], fields["metadata"] = text, text, anything, props{Type: "object", Properties: metadata}
	return &props{Type: "object", Properties: fields}
}

// Kinds returns Slipway's kinds, and Secret, ConfigMap and Namespace, by name.
var Kinds = sync.OnceValues(func() (map[string]Kind, error) {
	core := schema.GroupVersion{Version: "v1"}
	kinds := map[string]Kind{
		"Namespace": {Resource: core.WithResource("namespaces"), written: resource(map[string]props{"spec": anything})},
		"ConfigMap": {Resource: core.WithResource("configmaps"), Namespaced: true, written: resource(map[string]props{
			"data": texts, "binaryData": texts, "immutable": {Type: "boolean"},
		})},
		"Secret": {Resource: core.WithResource("secrets"), Namespaced: true, written: resource(map[string]props{
			"type": text, "data": texts, "stringData": texts, "immutable": {Type: "boolean"},
		})},
	}
	crds, err := install.CRDs()
	for _, crd := range crds {
		root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		kinds[crd.Spec.Names.Kind] = Kind{
			Resource: v1.GroupVersion.WithResource(crd.Spec.Names.Plural), Namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped,
			written: resource(map[string]props{"spec": root.Properties["spec"]}),
			rules:   sync.OnceValues(func() (*rules, error) { return compile(root) }),
		}
	}
	return kinds, err
})

func compile(root *props) (r *rules, err error) {
	var internal apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(root, &internal, nil); err != nil {
		return nil, err
	}
	r = &rules{}
	if r.structural, err = structuralschema.NewStructural(&internal); err != nil {
		return nil, err
	}
	r.cel = cel.NewValidator(r.structural, true, celconfig.PerCallLimit)
	r.schema, _, err = validation.NewSchemaValidator(&internal)
	return r, err
}

// apply fills in an object's defaults and checks it.
func (r *rules) apply(object *unstructured.Unstructured) field.ErrorList {
	defaulting.Default(object.Object, r.structural)
	delete(object.Object, "status")
	problems := validation.ValidateCustomResource(nil, object.Object, r.schema)
	if problems = append(problems, listtype.ValidateListSetsAndMaps(nil, r.structural, object.Object)...); len(problems) == 0 {
		problems, _ = r.cel.Validate(context.Background(), nil, r.structural, object.Object, nil, celconfig.RuntimeCELCostBudget)
	}
	return problems
}
