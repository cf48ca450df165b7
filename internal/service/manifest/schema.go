package manifest

import (
	"encoding/json"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// editorSchema is JSON Schema, draft 7, which is the one that editors know best.
type editorSchema struct {
	Dialect     string                   `json:"$schema,omitempty"`
	Description string                   `json:"description,omitempty"`
	Type        []string                 `json:"type,omitempty"`
	Const       string                   `json:"const,omitempty"`
	Enum        []apiextensionsv1.JSON   `json:"enum,omitempty"`
	Default     *apiextensionsv1.JSON    `json:"default,omitempty"`
	Pattern     string                   `json:"pattern,omitempty"`
	Minimum     *float64                 `json:"minimum,omitempty"`
	Maximum     *float64                 `json:"maximum,omitempty"`
	MaxLength   *int64                   `json:"maxLength,omitempty"`
	MaxItems    *int64                   `json:"maxItems,omitempty"`
	Required    []string                 `json:"required,omitempty"`
	Properties  map[string]*editorSchema `json:"properties,omitempty"`
	Others      json.RawMessage          `json:"additionalProperties,omitempty"`
	Items       *editorSchema            `json:"items,omitempty"`
	AllOf       []*editorSchema          `json:"allOf,omitempty"`
	If          *editorSchema            `json:"if,omitempty"`
	Then        json.RawMessage          `json:"then,omitempty"`
}

func encode[T any](value T) json.RawMessage {
	// Schemas hold nothing that JSON cannot.
	text, _ := json.Marshal(value)
	return text
}

func when(key, value string, then json.RawMessage) *editorSchema {
	return &editorSchema{If: &editorSchema{Required: []string{key}, Properties: map[string]*editorSchema{key: {Const: value}}}, Then: then}
}

// Schema returns the JSON Schema of a document of Slipway's kinds, with the configs of a registry's drivers.
// It lets other kinds pass. The rules that span fields are not in it.
func Schema(registry *drivers.Registry) (json.RawMessage, error) {
	kinds, err := Kinds()
	root := &editorSchema{Dialect: "http://json-schema.org/draft-07/schema#", Description: "A Slipway resource."}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		if kind := kinds[name]; kind.Resource.Group == v1.GroupName {
			rule := when("kind", name, encode(forEditors(kind.written, "", registry)))
			rule.If.Properties["apiVersion"] = &editorSchema{Const: v1.GroupVersion.String()}
			root.AllOf = append(root.AllOf, rule)
		}
	}
	return encode(root), err
}

func forEditors(from *props, name string, registry *drivers.Registry) *editorSchema {
	to := &editorSchema{
		Description: from.Description, Enum: from.Enum, Default: from.Default, Pattern: from.Pattern,
		Minimum: from.Minimum, Maximum: from.Maximum, MaxLength: from.MaxLength, MaxItems: from.MaxItems, Required: from.Required,
	}
	if from.XIntOrString {
		to.Type = []string{"integer", "string"}
	} else if from.Type != "" {
		to.Type = []string{from.Type}
	}
	if from.Items != nil {
		to.Items = forEditors(from.Items.Schema, "", registry)
	}
	if others := from.AdditionalProperties; others != nil && others.Schema != nil {
		to.Others = encode(forEditors(others.Schema, "", registry))
	}
	if len(from.Properties) > 0 {
		// A key that the API server would silently drop is a typo.
		to.Properties, to.Others = map[string]*editorSchema{}, json.RawMessage("false")
	}
	for key, child := range from.Properties {
		to.Properties[key] = forEditors(&child, key, registry)
	}
	if to.Properties["driver"] == nil || to.Properties["config"] == nil {
		return to
	}
	known := registry.MachineDrivers()
	if name == "engine" {
		known = registry.Engines()
	} else {
		for _, engine := range registry.Engines() {
			if engine.ConfigSchema = engine.PoolSchema; !slices.ContainsFunc(known, func(d drivers.Info) bool { return d.Name == engine.Name }) {
				known = append(known, engine)
			}
		}
	}
	for _, driver := range known {
		if driver.ConfigSchema != nil {
			to.AllOf = append(to.AllOf, when("driver", driver.Name, encode(map[string]map[string]json.RawMessage{"properties": {"config": driver.ConfigSchema}})))
		}
	}
	return to
}
