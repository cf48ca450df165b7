package workload

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/text/textfile"
)

// RefOf returns a reference to an object.
func RefOf(object *unstructured.Unstructured) ObjectRef {
	return ObjectRef{APIVersion: object.GetAPIVersion(), Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName()}
}

// String returns the kind and the name.
func (r ObjectRef) String() string {
	return r.Kind + " " + strings.TrimPrefix(r.Namespace+"/"+r.Name, "/")
}

// Key is equal for two references to the same object, regardless of their API versions.
func (r ObjectRef) Key() string {
	group := r.APIVersion[:max(0, strings.Index(r.APIVersion, "/"))]
	return strings.Join([]string{group, r.Kind, cmp.Or(r.Namespace, metav1.NamespaceDefault), r.Name}, "/")
}

// ParseObjects reads YAML documents as kubectl does. It skips empty documents and flattens Lists.
func ParseObjects(manifest string) ([]*unstructured.Unstructured, error) {
	text, err := textfile.Decode([]byte(manifest))
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil {
			objects, err = appendObjects(objects, document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
	}
}

// parseMapping tries JSON first for speed: a rendered chart is megabytes of JSON, and is parsed in every reconcile.
func parseMapping(document []byte) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	if twice, err := strictjson.UnmarshalStrict(bytes.TrimPrefix(document, []byte("---\n")), &object.Object); err == nil && len(twice) == 0 {
		return object, nil
	}
	text, err := yaml.YAMLToJSONStrict(document)
	if err != nil {
		return nil, errors.New(strings.Join(strings.Fields(err.Error()), " "))
	}
	object.Object = nil
	if json.Unmarshal(text, &object.Object) != nil {
		return nil, errors.New("it is not a mapping")
	}
	return object, nil
}

func appendObjects(objects []*unstructured.Unstructured, document []byte) ([]*unstructured.Unstructured, error) {
	object, err := parseMapping(document)
	if err != nil {
		return nil, err
	}
	add := func(item runtime.Object) error {
		object := item.(*unstructured.Unstructured)
		if object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
			return errors.New("an object needs apiVersion, kind and metadata.name, each a string")
		}
		objects = append(objects, object)
		return nil
	}
	switch {
	case object.Object == nil:
	case object.IsList():
		err = object.EachListItem(add)
	default:
		err = add(object)
	}
	return objects, err
}

// EncodeObjects returns objects as YAML documents, in the form that ParseObjects reads fastest.
func EncodeObjects(objects []*unstructured.Unstructured) (string, error) {
	var manifest strings.Builder
	for _, object := range objects {
		text, err := json.Marshal(object.Object)
		if err != nil {
			return "", err
		}
		manifest.WriteString("---\n" + string(text) + "\n")
	}
	return manifest.String(), nil
}

// SecretValues returns the values of the Secrets among some objects, both as they are written and decoded.
func SecretValues(objects []*unstructured.Unstructured) (values []string) {
	for _, object := range objects {
		if object.GetKind() != "Secret" {
			continue
		}
		values = append(values, fieldValues(object, "stringData")...)
		for _, encoded := range fieldValues(object, "data") {
			values = append(values, encoded)
			if decoded, err := base64.StdEncoding.DecodeString(encoded); err == nil {
				values = append(values, string(decoded))
			}
		}
	}
	return values
}

// fieldValues returns the values of a map in an object as text. A number counts too, since the error that refuses it may quote it.
func fieldValues(object *unstructured.Unstructured, field string) (values []string) {
	// A field that is missing or is no map has no values.
	entries, _, _ := unstructured.NestedMap(object.Object, field)
	for _, value := range entries {
		if value != nil {
			values = append(values, fmt.Sprint(value))
		}
	}
	return values
}
