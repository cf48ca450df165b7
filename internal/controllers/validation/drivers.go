package validation

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/internal/text/naming"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// compiled maps the text of a driver's schema to its *jsonschema.Schema.
var compiled sync.Map

const (
	maxSchemaDepth = 128
	maxSchemaSteps = 100_000
)

var english = message.NewPrinter(language.English)

func checkMachineConfig(p *problems, path *field.Path, config v1.MachineConfig, registry *drivers.Registry) {
	driver, err := registry.MachineDriver(config.Driver)
	if err != nil {
		refuseUnknownDriver(p, path.Child("driver"), "machine", config.Driver, registry, registry.MachineDrivers())
		return
	}
	checkDriverUse(p, path, driver.Info(), config.Config, config.CredentialSecret)
}

// Config checks the config below a path against one of a driver's schemas, as for a spec.
func Config(path *field.Path, driver string, schema, config json.RawMessage) field.ErrorList {
	var p problems
	checkDriverUse(&p, path, drivers.Info{Name: driver, ConfigSchema: schema}, &runtime.RawExtension{Raw: config}, "")
	return p.sorted()
}

// UnknownDriver returns the name of the missing driver if that is what a problem reports, or "".
func UnknownDriver(problem *field.Error) string {
	name, _ := problem.BadValue.(absent)
	return string(name)
}

type absent string

// refuseUnknownDriver accepts a plugin that has not described itself yet. Its config is checked once it has.
func refuseUnknownDriver(p *problems, path *field.Path, sort, name string, registry *drivers.Registry, known []drivers.Info) {
	if _, awaited := registry.Awaited(name); awaited {
		return
	}
	if registry.Off(name) {
		cause := fmt.Sprintf("driver %q is switched off on this server; "+
			"an administrator can switch it on with `slipway serve --enable-driver %[1]s`, or with drivers.%[1]s in the chart", name)
		p.list = append(p.list, field.Invalid(path, absent(name), cause))
		return
	}
	names := make([]string, len(known))
	for i, info := range known {
		names[i] = info.Name
	}
	hint := naming.Suggest(name, names)
	if hint == "" {
		hint = "; use one of " + strings.Join(names, ", ") + ", or add a Driver of that name"
	}
	p.list = append(p.list, field.Invalid(path, absent(name), fmt.Sprintf("unknown %s driver %q%s", sort, name, hint)))
}

func checkDriverUse(p *problems, path *field.Path, driver drivers.Info, config *runtime.RawExtension, secret string) {
	if secret != "" {
		p.addAll(path.Child("credentialSecret"), secret, validation.IsDNS1123Subdomain(secret))
	} else if driver.NeedsCredential {
		p.add(path.Child("credentialSecret"), fmt.Sprintf("the %s driver needs one", driver.Name))
	}
	text := []byte("{}")
	if config != nil && len(config.Raw) > 0 && string(config.Raw) != "null" {
		text = config.Raw
	}
	if driver.ConfigSchema == nil {
		if string(text) != "{}" {
			p.add(path.Child("config"), fmt.Sprintf("the %s driver takes no config", driver.Name))
		}
		return
	}
	schema, err := compile(driver.ConfigSchema)
	if err != nil {
		p.add(path.Child("config"), fmt.Sprintf("the schema of the %s driver is not valid: %v", driver.Name, err))
		return
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err == nil && refuseInlineSecrets(p, path.Child("config"), schema, value, 0) {
		return
	}
	if err == nil {
		err = schema.Validate(loosen(schema, value))
	}
	if refusal, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		reportSchemaError(p, path.Child("config"), schema, refusal)
	} else if err != nil {
		p.add(path.Child("config"), err.Error())
	}
}

// refuseInlineSecrets refuses the fields that are secret, since many who may read a spec may not read a Secret.
func refuseInlineSecrets(p *problems, path *field.Path, schema *jsonschema.Schema, value any, depth int) bool {
	if schema == nil || depth > maxSchemaDepth {
		return false
	}
	before := len(p.list)
	if schema.WriteOnly {
		p.add(path, "it is secret; remove it here, and put it under that name in a Secret that credentialSecret names")
		return true
	}
	for _, other := range slices.Concat([]*jsonschema.Schema{schema.Ref, schema.Then, schema.Else}, schema.AllOf, schema.AnyOf, schema.OneOf) {
		// Alternatives that refer to each other would otherwise be walked forever.
		if other != nil && p.walked < maxSchemaSteps {
			p.walked++
			if refuseInlineSecrets(p, path, other, value, depth+1) {
				return true
			}
		}
	}
	switch typed := value.(type) {
	case map[string]any:
		for key, item := range typed {
			refuseInlineSecrets(p, path.Child(key), child(schema, key), item, depth+1)
		}
	case []any:
		for i, item := range typed {
			refuseInlineSecrets(p, path.Index(i), schema.Items2020, item, depth+1)
		}
	}
	return len(p.list) > before
}

// Schemas checks that a plugin's schemas compile.
func Schemas(driver drivers.Info) error {
	for _, text := range []json.RawMessage{driver.ConfigSchema, driver.PoolSchema} {
		if text != nil {
			if _, err := compile(text); err != nil {
				return fmt.Errorf("its schema is not valid: %w", err)
			}
		}
	}
	return nil
}

func compile(text json.RawMessage) (*jsonschema.Schema, error) {
	if schema, ok := compiled.Load(string(text)); ok {
		return schema.(*jsonschema.Schema), nil
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	// A schema may refer to no file or URL.
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource("urn:slipway:config", document); err != nil {
		return nil, err
	}
	schema, err := compiler.Compile("urn:slipway:config")
	if err == nil {
		compiled.Store(string(text), schema)
	}
	return schema, err
}

// loosen turns a number or a boolean into the string that the schema wants, as drivers.DecodeConfig does.
func loosen(schema *jsonschema.Schema, value any) any {
	if schema == nil {
		return value
	}
	switch typed := value.(type) {
	case map[string]any:
		for key, item := range typed {
			typed[key] = loosen(child(schema, key), item)
		}
	case []any:
		for i, item := range typed {
			typed[i] = loosen(schema.Items2020, item)
		}
	case json.Number, bool:
		if schema.Types != nil && slices.Equal(schema.Types.ToStrings(), []string{"string"}) {
			return fmt.Sprint(value)
		}
	}
	return value
}

func child(schema *jsonschema.Schema, key string) *jsonschema.Schema {
	if schema == nil {
		return nil
	}
	if named, ok := schema.Properties[key]; ok {
		return named
	}
	if schema.Items2020 != nil {
		return schema.Items2020
	}
	other, _ := schema.AdditionalProperties.(*jsonschema.Schema)
	return other
}

func reportSchemaError(p *problems, path *field.Path, schema *jsonschema.Schema, refusal *jsonschema.ValidationError) {
	for _, cause := range refusal.Causes {
		reportSchemaError(p, path, schema, cause)
	}
	if len(refusal.Causes) > 0 {
		return
	}
	for _, step := range refusal.InstanceLocation {
		if index, err := strconv.Atoi(step); err == nil && schema != nil && schema.Items2020 != nil {
			path = path.Index(index)
		} else {
			path = path.Child(step)
		}
		schema = child(schema, step)
	}
	if pattern, ok := refusal.ErrorKind.(*kind.Pattern); ok && schema != nil && schema.Description != "" {
		p.add(path, fmt.Sprintf("%q is not valid. %s", pattern.Got, schema.Description))
		return
	}
	if required, ok := refusal.ErrorKind.(*kind.Required); ok {
		// A secret field comes from the credential.
		required.Missing = slices.DeleteFunc(required.Missing, func(name string) bool { return child(schema, name) != nil && child(schema, name).WriteOnly })
		if len(required.Missing) == 0 {
			return
		}
	}
	extra, ok := refusal.ErrorKind.(*kind.AdditionalProperties)
	if !ok || schema == nil {
		p.add(path, refusal.ErrorKind.LocalizedString(english))
		return
	}
	for _, name := range extra.Properties {
		p.add(path.Child(name), "unknown field"+naming.Suggest(name, slices.Sorted(maps.Keys(schema.Properties))))
	}
}
