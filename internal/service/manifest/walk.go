package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"slipway.dev/slipway/internal/text/naming"
	"slipway.dev/slipway/pkg/drivers"
)

// value is a JSON value as the API machinery's unstructured objects hold it.
type value = any

// budget is what is left of a file's limits.
type budget struct {
	values, bytes int
	// encoded is the size of the resources so far, as JSON.
	encoded int
}

func (b *budget) spent() bool { return b.values < 0 || b.bytes < 0 }

// walker turns YAML into JSON values of the types that a schema asks for. The
// schema settles what YAML leaves open: 1.30 for a string is that text, and not the number 1.3.
type walker struct {
	reader   *Reader
	document *Document
	budget   *budget
	// inConfig is set within a driver's config, and inValues within a chart's values.
	inConfig, inValues bool
	// trail leads from the last field that has a path to the free-form value that is being read.
	trail []step
}

func (w *walker) refuse(node *yaml.Node, path, cause string) {
	w.refuseAt(node, w.locate(path), cause)
}

func (w *walker) refuseAt(node *yaml.Node, field, cause string) {
	if !w.reader.full() {
		w.reader.problems = append(w.reader.problems, Problem{File: w.document.File, Line: node.Line, Field: fmt.Sprintf("%.200s", field), Cause: cause})
	}
}

// enter charges a node to the budget, and reports whether it may be read.
func (w *walker) enter(node *yaml.Node, path string, depth int) bool {
	if w.budget.spent() || w.reader.full() {
		return false
	}
	w.budget.values--
	w.budget.bytes -= len(node.Value)
	switch {
	case depth > maxDepth:
		w.budget.values = -1
		w.refuse(node, path, fmt.Sprintf("is nested deeper than the limit of %d", maxDepth))
	case w.budget.spent():
		w.refuse(node, path, fmt.Sprintf("with its aliases written out, the file is past the limit of %d values or %d MiB", maxValues, maxExpandedBytes>>20))
	}
	return !w.budget.spent()
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

type entry struct{ key, value *yaml.Node }

type entries []entry

func (e entries) find(key string) *yaml.Node {
	if i := slices.IndexFunc(e, func(e entry) bool { return e.key.Value == key }); i >= 0 {
		return resolve(e[i].value)
	}
	return nil
}

func (e entries) text(key string) string {
	if node := e.find(key); node != nil && node.Tag != "!!null" {
		return node.Value
	}
	return ""
}

func join(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

// entries lists a mapping's own entries, and then those that it merges in and does not override.
func (w *walker) entries(node *yaml.Node, path string, depth int) (all entries) {
	var merged entries
	lines := map[string]int{}
	for i := 0; i+1 < len(node.Content) && w.enter(node.Content[i], path, depth); i += 2 {
		key, content := resolve(node.Content[i]), node.Content[i+1]
		switch first, twice := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			w.refuse(key, path, "a key must be plain text; quote a value that starts with {")
		case twice:
			w.refuseAt(node.Content[i], join(w.locate(path), key.Value), fmt.Sprintf("duplicate key: it is also on line %d", first))
		case key.Tag == "!!merge":
			sources := []*yaml.Node{content}
			if resolve(content).Kind == yaml.SequenceNode {
				sources = resolve(content).Content
			}
			for _, source := range sources {
				if resolve(source).Kind != yaml.MappingNode {
					w.refuse(source, path, "<< takes mappings")
				} else if w.enter(source, path, depth+1) {
					merged = append(merged, w.entries(resolve(source), path, depth+1)...)
				}
			}
		default:
			all = append(all, entry{key, content})
		}
		lines[key.Value] = node.Content[i].Line
	}
	for _, e := range merged {
		if _, overridden := lines[e.key.Value]; !overridden {
			lines[e.key.Value], all = e.key.Line, append(all, e)
		}
	}
	return all
}

func (w *walker) fields(all entries, schema *props, path string, depth int) map[string]value {
	object := make(map[string]value, len(all))
	for _, e := range all {
		name := e.key.Value
		at := join(path, name)
		isNull := resolve(e.value).Tag == "!!null"
		isMap := schema.AdditionalProperties != nil && schema.AdditionalProperties.Schema != nil
		child, inner := property(schema, name), *w
		named := child != nil
		switch {
		case named && name == "config" && !w.inConfig:
			child, inner.inConfig = w.configSchema(all.text("driver"), path), true
		case named:
			inner.inValues = name == "values" && strings.HasSuffix(path, ".chart") && !w.inConfig
		case isMap:
			child, at = schema.AdditionalProperties.Schema, path+"["+name+"]"
			if isNull && !takesNull(child) {
				w.refuse(e.key, at, `has no value; write "" for an empty one`)
			}
		case len(schema.Properties) > 0 && schema.XPreserveUnknownFields == nil:
			w.refuse(e.key, at, "unknown field"+hint(name, schema))
			continue
		default:
			child = &anything
		}
		w.document.lines[dotted(at)] = e.key.Line
		converted := inner.walk(e.value, child, at, depth+1)
		// For a resource's own fields, a null or an empty value is a way to leave the field out.
		ownField := named && !w.inConfig
		switch {
		case isNull && (ownField || !takesNull(child)):
		case ownField && !w.reader.KeepEmpty && saysNothing(converted, child, at):
		default:
			object[name] = converted
		}
	}
	return object
}

// property returns the schema of an object's field, or nil if the object names no such field.
func property(schema *props, name string) *props {
	if _, named := schema.Properties[name]; !named {
		return nil
	}
	return new(schema.Properties[name])
}

func isFreeForm(schema *props) bool {
	return schema.Type == "" && !schema.XIntOrString && len(schema.Properties) == 0 && schema.AdditionalProperties == nil && schema.Items == nil
}

func takesNull(schema *props) bool { return schema.Nullable || isFreeForm(schema) }

// saysNothing is true of an empty value that means what leaving it out does. Server-side
// apply turns one into null, and then refuses that, when it takes the last item out of it.
func saysNothing(v value, schema *props, path string) bool {
	if !strings.HasPrefix(path, "spec.") || schema.Default != nil || schema.MinItems != nil {
		return false
	}
	switch v := v.(type) {
	case []value:
		return len(v) == 0
	case map[string]value:
		return len(v) == 0 && (schema.AdditionalProperties != nil || strings.Contains(path, ".components") && len(schema.Required) == 0) &&
			!strings.HasSuffix(path, "From")
	}
	return false
}

// hint also finds a field that was indented one level too little.
func hint(name string, schema *props) string {
	names := slices.Sorted(maps.Keys(schema.Properties))
	if near := naming.Suggest(name, names); near != "" {
		return near
	}
	var parents []string
	for _, parent := range names {
		if _, inside := schema.Properties[parent].Properties[name]; inside {
			parents = append(parents, parent)
		}
	}
	if len(parents) == 0 {
		return ""
	}
	return "; did you mean to put it under " + strings.Join(parents, " or ") + "?"
}

// configSchema gives the types of a driver's config. What the driver refuses is reported later, in its own terms.
func (w *walker) configSchema(driver, parent string) *props {
	infos := w.reader.Drivers.MachineDrivers()
	if strings.HasSuffix(parent, "engine") {
		infos = w.reader.Drivers.Engines()
	}
	var schema props
	if i := slices.IndexFunc(infos, func(info drivers.Info) bool { return info.Name == driver }); i < 0 || json.Unmarshal(infos[i].ConfigSchema, &schema) != nil {
		return &props{Type: "object"}
	}
	return &schema
}

var typeNames = map[string]string{
	"object": "a mapping", "array": "a list", "string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false",
}

func (w *walker) walk(node *yaml.Node, schema *props, path string, depth int) value {
	if isFreeForm(schema) {
		return w.freeForm(node, path, depth)
	}
	written := node
	if node = resolve(node); !w.enter(node, path, depth) || node.Tag == "!!null" {
		return nil
	}
	found := "a single value"
	switch node.Kind {
	case yaml.MappingNode:
		if found = "a mapping"; schema.Type == "object" || schema.Type == "" && !schema.XIntOrString {
			return w.fields(w.entries(node, path, depth), schema, path, depth)
		}
	case yaml.SequenceNode:
		if found = "a list"; schema.Type == "array" || schema.Type == "" && !schema.XIntOrString {
			return w.items(node, schema, path, depth)
		}
	default:
		if schema.Type == "" && !schema.XIntOrString {
			return w.freeScalar(written, path)
		}
		if hasForeignTag(node) {
			w.refuse(written, path, foreignTag)
			return nil
		}
		if converted, ok := typedScalar(node, schema); ok {
			return converted
		}
		if schema.Type != "object" && schema.Type != "array" {
			found = fmt.Sprintf("%.40q", node.Value)
		}
	}
	wanted := typeNames[schema.Type]
	if wanted == "" {
		wanted = "a number or text"
	}
	w.refuse(written, path, fmt.Sprintf("must be %s, not %s", wanted, found))
	return nil
}

func (w *walker) items(node *yaml.Node, schema *props, path string, depth int) []value {
	if len(node.Content) > maxItems {
		w.refuse(node, path, fmt.Sprintf("has more items than the limit of %d", maxItems))
		return nil
	}
	items, of := make([]value, 0, len(node.Content)), &anything
	if schema.Items != nil && schema.Items.Schema != nil {
		of = schema.Items.Schema
	}
	for i, item := range node.Content {
		at := fmt.Sprintf("%s[%d]", path, i)
		if resolve(item).Tag == "!!null" && !takesNull(of) {
			w.refuse(item, at, "is an empty item")
		}
		w.document.lines[dotted(at)] = item.Line
		if items = append(items, w.walk(item, of, at, depth+1)); w.budget.spent() {
			break
		}
	}
	return items
}
