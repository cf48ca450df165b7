package drift

import (
	"bytes"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// interactiveTools are the prefixes of the field managers with which people edit objects. A web dashboard's is that of the browser.
var interactiveTools = []string{"kubectl", "k9s", "dashboard", "headlamp", "lens", "node-fetch", "mozilla"}

func editedByHand(entry metav1.ManagedFieldsEntry) bool {
	return slices.ContainsFunc(interactiveTools, func(tool string) bool { return strings.HasPrefix(strings.ToLower(entry.Manager), tool) })
}

// removeFieldsOfOthers removes from an object the fields that another controller manages in the live one, and manager does not.
func removeFieldsOfOthers(object, live *unstructured.Unstructured, manager string) {
	own, others := &fieldpath.Set{}, &fieldpath.Set{}
	for _, entry := range live.GetManagedFields() {
		fields := &fieldpath.Set{}
		if entry.FieldsV1 == nil || entry.Subresource == "status" || editedByHand(entry) {
			continue
		}
		text, err := entry.FieldsV1.MarshalJSON()
		if err != nil || fields.FromJSON(bytes.NewReader(text)) != nil {
			continue
		}
		if entry.Manager == manager {
			own = own.Union(fields)
		} else {
			others = others.Union(fields)
		}
	}

	leaves := others.Leaves()
	for path := range others.Difference(own).All() {
		// Whoever has created a map does not own all its entries, but a list's item is useless without the fields that are its key.
		if !leaves.Has(path) && path[len(path)-1].Key == nil {
			continue
		}
		remove(object.Object, path)
		if isSecretData := object.GetKind() == "Secret" && len(path) == 2 && path[0].String() == ".data"; isSecretData {
			unstructured.RemoveNestedField(object.Object, "stringData", *path[1].FieldName)
		}
	}
}

// node is a JSON value.
type node = any

// remove returns a value without what is at a path within it. It changes maps in place.
func remove(parent node, path fieldpath.Path) node {
	switch parent := parent.(type) {
	case map[string]node:
		name := path[0].FieldName
		if name == nil {
			return parent
		}
		if child, found := parent[*name]; found && len(path) > 1 {
			parent[*name] = remove(child, path[1:])
		} else {
			delete(parent, *name)
		}
	case []node:
		i := slices.IndexFunc(parent, func(item node) bool { return selects(path[0], item) })
		if i >= 0 && len(path) == 1 {
			return slices.Delete(parent, i, i+1)
		}
		if i >= 0 {
			parent[i] = remove(parent[i], path[1:])
		}
	}
	return parent
}

// selects reports whether a path element names an item of a list. A key that the item omits has a default, as a port's protocol does.
func selects(element fieldpath.PathElement, item node) bool {
	if element.Value != nil {
		return value.Equals(*element.Value, value.NewValueInterface(item))
	}
	fields, isMap := item.(map[string]node)
	return isMap && element.Key != nil && !slices.ContainsFunc(*element.Key, func(key value.Field) bool {
		given, found := fields[key.Name]
		return found && !value.Equals(key.Value, value.NewValueInterface(given))
	})
}
