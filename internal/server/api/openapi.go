package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/getkin/kin-openapi/openapi3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/install"
	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
)

var cachedOpenAPI struct {
	sync.Once
	text json.RawMessage
	err  error
}

func getOpenAPI(c *call) error {
	cachedOpenAPI.Do(func() { cachedOpenAPI.text, cachedOpenAPI.err = OpenAPI() })
	if cachedOpenAPI.err != nil {
		return cachedOpenAPI.err
	}
	return send(c, cachedOpenAPI.text)
}

// OpenAPI returns the API's OpenAPI document as JSON.
func OpenAPI() ([]byte, error) {
	schemas := components{}
	if err := schemas.addResources(); err != nil {
		return nil, err
	}
	document := &openapi3.T{
		OpenAPI:  "3.0.3",
		Info:     &openapi3.Info{Title: "Slipway", Version: "v1", Description: "Every request acts as its caller, within the management cluster's RBAC."},
		Security: openapi3.SecurityRequirements{{"bearer": {}}},
		Components: &openapi3.Components{
			SecuritySchemes: openapi3.SecuritySchemes{"bearer": {Value: &openapi3.SecurityScheme{Type: "http", Scheme: "bearer"}}},
			Schemas:         openapi3.Schemas(schemas),
		},
	}
	for _, r := range routes() {
		document.AddOperation(r.path, r.method, schemas.operation(r))
	}
	return json.Marshal(document)
}

// components collects the named schemas that operations refer to.
type components openapi3.Schemas

func ref(name string) *openapi3.SchemaRef {
	return openapi3.NewSchemaRef("#/components/schemas/"+name, nil)
}

func scalar(kind, description string) *openapi3.SchemaRef {
	return (&openapi3.Schema{Type: &openapi3.Types{kind}, Description: description}).NewRef()
}

func listOf(item *openapi3.SchemaRef) *openapi3.SchemaRef {
	list := openapi3.NewArraySchema()
	list.Items = item
	return list.NewRef()
}

func mapOf(value *openapi3.SchemaRef) *openapi3.SchemaRef {
	object := openapi3.NewObjectSchema()
	object.AdditionalProperties.Schema = value
	return object.NewRef()
}

func objectOf(properties openapi3.Schemas, required ...string) *openapi3.SchemaRef {
	object := openapi3.NewObjectSchema().WithRequired(required)
	object.Properties = properties
	return object.NewRef()
}

// addResources adds the schema of each served kind, taken from its CRD, and that of its list.
func (c components) addResources() error {
	text := scalar("string", "")
	instant := openapi3.NewDateTimeSchema().NewRef()
	c["Object"] = objectOf(nil)
	c["Metadata"] = objectOf(openapi3.Schemas{
		"name": text, "namespace": text, "uid": text, "resourceVersion": text, "generation": openapi3.NewInt64Schema().NewRef(),
		"labels": mapOf(text), "annotations": mapOf(text), "creationTimestamp": instant, "deletionTimestamp": instant,
	}, "name")
	c["Metadata"].Value.Description = "As in Kubernetes."
	c["Event"] = objectOf(openapi3.Schemas{
		"type":   scalar("string", "put, delete, or synced once all that there was at the start has been put."),
		"object": ref("Object"),
	}, "type")
	crds, err := install.CRDs()
	if err != nil {
		return err
	}
	kinds := []string{"Object"}
	for _, crd := range crds {
		kind := crd.Spec.Names.Kind
		if kind != "EtcdSnapshot" && !slices.ContainsFunc(served, func(r resource) bool { return r.kind == kind }) {
			continue
		}
		encoded, err := json.Marshal(crd.Spec.Versions[0].Schema.OpenAPIV3Schema)
		if err != nil {
			return err
		}
		root := openapi3.NewSchema()
		if err := root.UnmarshalJSON(encoded); err != nil {
			return fmt.Errorf("the schema of %s: %w", kind, err)
		}
		maps.Copy(root.Properties, openapi3.Schemas{"apiVersion": text, "kind": text, "metadata": ref("Metadata")})
		root.Required = append([]string{"apiVersion", "kind", "metadata"}, root.Required...)
		c[kind] = root.NewRef()
		kinds = append(kinds, kind)
	}
	for _, kind := range kinds {
		c[kind+"List"] = objectOf(openapi3.Schemas{"items": listOf(ref(kind)), "continue": scalar("string", "Present if there is another page.")}, "items")
	}
	return nil
}

func (c components) operation(r route) *openapi3.Operation {
	o := &openapi3.Operation{OperationID: r.id, Summary: r.summary, Responses: c.responses(r)}
	if r.public {
		o.Security = openapi3.NewSecurityRequirements()
	}
	for _, name := range r.pathParameters() {
		o.AddParameter(openapi3.NewPathParameter(name).WithSchema(openapi3.NewStringSchema()))
	}
	for _, name := range r.query {
		about := parameters[name]
		o.AddParameter(openapi3.NewQueryParameter(name).WithDescription(about.description).WithSchema(scalar(about.kind, "").Value))
	}
	if r.method == http.MethodPut {
		const description = "The ETag of what was read. It stays while only the status changes."
		o.AddParameter(openapi3.NewHeaderParameter("If-Match").WithDescription(description).WithSchema(openapi3.NewStringSchema()))
	}
	if r.in != (shape{}) {
		body := openapi3.NewRequestBody().WithJSONSchemaRef(c.of(r.in))
		if r.yaml {
			body.Content["application/yaml"] = openapi3.NewMediaType().WithSchemaRef(ref(cmp.Or(r.in.name, "Object")))
		}
		o.RequestBody = &openapi3.RequestBodyRef{Value: body}
	}
	return o
}

func (c components) responses(r route) *openapi3.Responses {
	all := openapi3.NewResponsesWithCapacity(3)
	set := func(status, description, mediaType string, schema *openapi3.SchemaRef) {
		content := openapi3.NewContentWithSchemaRef(schema, []string{mediaType})
		all.Set(status, &openapi3.ResponseRef{Value: openapi3.NewResponse().WithDescription(description).WithContent(content)})
	}
	const asJSON = "application/json"
	out := c.of(r.out)
	plan := c.of(typed[service.Plan]())
	set("default", "A refusal or a failure.", asJSON, c.of(typed[wire.Failure]()))
	set(strconv.Itoa(r.success()), http.StatusText(r.success())+".", asJSON, out)
	switch {
	case r.out.name == "Event":
		set("200", "The data of each event is this, as JSON.", "text/event-stream", out)
	case !slices.Contains(r.query, "dryRun"):
	case r.success() == http.StatusOK:
		set("200", "The resource, or for a dry run the plan.", asJSON, (&openapi3.Schema{OneOf: openapi3.SchemaRefs{out, plan}}).NewRef())
	default:
		set("200", "The plan of a dry run.", asJSON, plan)
	}
	return all
}

func (c components) of(s shape) *openapi3.SchemaRef {
	if s.of == nil {
		return ref(s.name)
	}
	return c.describe(s.of)
}

// schemaNames renames the types whose Go names occur in two packages.
var schemaNames = map[string]string{"v1.Plan": "ActionPlan", "wire.Field": "Fault", "preview.Field": "FieldChange"}

// describe returns the schema of a type as encoding/json writes it, and adds each struct to the components.
func (c components) describe(t reflect.Type) *openapi3.SchemaRef {
	switch {
	case t == reflect.TypeFor[metav1.Time]():
		return openapi3.NewDateTimeSchema().NewRef()
	case t.Kind() == reflect.Pointer:
		return c.describe(t.Elem())
	case t.Kind() == reflect.Slice:
		return listOf(c.describe(t.Elem()))
	case t.Kind() == reflect.Map:
		return mapOf(c.describe(t.Elem()))
	case t.Kind() != reflect.Struct:
		return scalar(schemaType(t), "")
	}
	properties := openapi3.Schemas{}
	var required []string
	for _, field := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" {
			continue
		}
		property := c.describe(field.Type)
		if property.Ref == "" {
			property.Value.Description = field.Tag.Get("doc")
		}
		properties[name] = property
		if options == "" {
			required = append(required, name)
		}
	}
	name := cmp.Or(schemaNames[t.String()], t.Name())
	c[name] = objectOf(properties, required...)
	return ref(name)
}
