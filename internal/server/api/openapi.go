package api

import (
	"cmp"
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/install"
	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
)

// The parts of an OpenAPI 3.0 document. Its schemas are those of resource definitions.
type (
	schema   = apiextensionsv1.JSONSchemaProps
	document struct {
		OpenAPI    string                          `json:"openapi"`
		Info       map[string]string               `json:"info"`
		Security   []map[string][]string           `json:"security"`
		Paths      map[string]map[string]operation `json:"paths"`
		Components components                      `json:"components"`
	}
	components struct {
		SecuritySchemes map[string]map[string]string `json:"securitySchemes"`
		Schemas         map[string]schema            `json:"schemas"`
	}
	operation struct {
		ID          string                `json:"operationId"`
		Summary     string                `json:"summary"`
		Security    []map[string][]string `json:"security,omitzero"`
		Parameters  []parameter           `json:"parameters,omitempty"`
		RequestBody *body                 `json:"requestBody,omitempty"`
		Responses   map[string]body       `json:"responses"`
	}
	parameter struct {
		Name        string `json:"name"`
		In          string `json:"in"`
		Description string `json:"description,omitempty"`
		Required    bool   `json:"required,omitempty"`
		Schema      schema `json:"schema"`
	}
	body struct {
		Description string           `json:"description,omitempty"`
		Content     map[string]media `json:"content"`
	}
	media struct {
		Schema schema `json:"schema"`
	}
)

var openAPI struct {
	sync.Once
	text json.RawMessage
	err  error
}

func getOpenAPI(c *call) error {
	if openAPI.Do(func() { openAPI.text, openAPI.err = OpenAPI() }); openAPI.err != nil {
		return openAPI.err
	}
	return send(c, openAPI.text)
}

// OpenAPI returns the API's description, as JSON.
func OpenAPI() ([]byte, error) {
	d := document{
		OpenAPI: "3.0.3", Paths: map[string]map[string]operation{}, Security: []map[string][]string{{"bearer": {}}},
		Info:       map[string]string{"title": "Slipway", "version": "v1", "description": "Every request acts as its caller, within the management cluster's RBAC."},
		Components: components{SecuritySchemes: map[string]map[string]string{"bearer": {"type": "http", "scheme": "bearer"}}, Schemas: map[string]schema{}},
	}
	if err := d.Components.addResources(); err != nil {
		return nil, err
	}
	for _, r := range routes() {
		if d.Paths[r.path] == nil {
			d.Paths[r.path] = map[string]operation{}
		}
		d.Paths[r.path][strings.ToLower(r.method)] = d.Components.operation(r)
	}
	return json.Marshal(d)
}

func ref(name string) schema { return schema{Ref: new("#/components/schemas/" + name)} }

func listOf(item schema) schema {
	return schema{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &item}}
}

func mapOf(value schema) schema {
	return schema{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: &value}}
}

func (c components) addResources() error {
	text, instant := schema{Type: "string"}, schema{Type: "string", Format: "date-time"}
	c.Schemas["Object"] = schema{Type: "object"}
	c.Schemas["Metadata"] = schema{Type: "object", Required: []string{"name"}, Description: "As in Kubernetes.", Properties: map[string]schema{
		"name": text, "namespace": text, "uid": text, "resourceVersion": text, "generation": {Type: "integer", Format: "int64"},
		"labels": mapOf(text), "annotations": mapOf(text), "creationTimestamp": instant, "deletionTimestamp": instant,
	}}
	c.Schemas["Event"] = schema{Type: "object", Required: []string{"type"}, Properties: map[string]schema{
		"type":   {Type: "string", Description: "put, delete, or synced once all that there was at the start has been put."},
		"object": ref("Object"),
	}}
	kinds := []string{"Object"}
	definitions, err := install.CRDs()
	for _, definition := range definitions {
		if kind := definition.Spec.Names.Kind; kind == "EtcdSnapshot" || slices.ContainsFunc(served, func(r resource) bool { return r.kind == kind }) {
			root := *definition.Spec.Versions[0].Schema.OpenAPIV3Schema
			root.Properties["apiVersion"], root.Properties["kind"], root.Properties["metadata"] = text, text, ref("Metadata")
			root.Required = append([]string{"apiVersion", "kind", "metadata"}, root.Required...)
			c.Schemas[kind], kinds = root, append(kinds, kind)
		}
	}
	for _, kind := range kinds {
		c.Schemas[kind+"List"] = schema{Type: "object", Required: []string{"items"}, Properties: map[string]schema{
			"items": listOf(ref(kind)), "continue": {Type: "string", Description: "Present if there is another page."},
		}}
	}
	return err
}

func (c components) operation(r route) operation {
	asJSON := func(description string, s schema) body {
		return body{description, map[string]media{"application/json": {s}}}
	}
	o := operation{ID: r.id, Summary: r.summary, Responses: map[string]body{"default": asJSON("A refusal or a failure.", c.of(typed[wire.Failure]()))}}
	if r.public {
		o.Security = []map[string][]string{}
	}
	for _, name := range r.pathParameters() {
		o.Parameters = append(o.Parameters, parameter{Name: name, In: "path", Required: true, Schema: schema{Type: "string"}})
	}
	for _, name := range r.query {
		o.Parameters = append(o.Parameters, parameter{Name: name, In: "query", Description: parameters[name].description, Schema: schema{Type: parameters[name].kind}})
	}
	if r.method == http.MethodPut {
		o.Parameters = append(o.Parameters, parameter{Name: "If-Match", In: "header", Description: "The ETag of what was read. It stays while only the status changes.", Schema: schema{Type: "string"}})
	}
	if r.in != (shape{}) {
		if o.RequestBody = new(asJSON("", c.of(r.in))); r.yaml {
			o.RequestBody.Content["application/yaml"] = media{ref(cmp.Or(r.in.name, "Object"))}
		}
	}
	o.Responses[strconv.Itoa(r.success())] = asJSON(http.StatusText(r.success())+".", c.of(r.out))
	switch plan := c.of(typed[service.Plan]()); {
	case r.out.name == "Event":
		o.Responses["200"] = body{"The data of each event is this, as JSON.", map[string]media{"text/event-stream": {c.of(r.out)}}}
	case !slices.Contains(r.query, "dryRun"):
	case r.success() == http.StatusOK:
		o.Responses["200"] = asJSON("The resource, or for a dry run the plan.", schema{OneOf: []schema{c.of(r.out), plan}})
	default:
		o.Responses["200"] = asJSON("The plan of a dry run.", plan)
	}
	return o
}

func (c components) of(s shape) schema {
	if s.of == nil {
		return ref(s.name)
	}
	return c.describe(s.of)
}

// describe follows encoding/json, and adds each struct to the components.
func (c components) describe(t reflect.Type) schema {
	switch {
	case t == reflect.TypeFor[metav1.Time]():
		return schema{Type: "string", Format: "date-time"}
	case t.Kind() == reflect.Pointer:
		return c.describe(t.Elem())
	case t.Kind() == reflect.Slice:
		return listOf(c.describe(t.Elem()))
	case t.Kind() == reflect.Map:
		return mapOf(c.describe(t.Elem()))
	case t.Kind() != reflect.Struct:
		return schema{Type: schemaType(t)}
	}
	object := schema{Type: "object", Properties: map[string]schema{}}
	for _, field := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" {
			continue
		}
		property := c.describe(field.Type)
		if property.Ref == nil {
			property.Description = field.Tag.Get("doc")
		}
		if object.Properties[name] = property; options == "" {
			object.Required = append(object.Required, name)
		}
	}
	// Two packages each have a Plan and a Field.
	name := cmp.Or(map[string]string{"v1.Plan": "ActionPlan", "wire.Field": "Fault", "preview.Field": "FieldChange"}[t.String()], t.Name())
	c.Schemas[name] = object
	return ref(name)
}
