package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

type node = map[string]any

func parse(text string) (n node) {
	if err := yaml.Unmarshal([]byte(text), &n); err != nil {
		panic(err)
	}
	return n
}

func at(value any, path ...string) node {
	n, _ := value.(node)
	for _, key := range path {
		n, _ = n[key].(node)
	}
	return n
}

func items(value any) []any {
	list, _ := value.([]any)
	return list
}

func compact(value any) string { return string(must(json.Marshal(value))) }

func (f facts) addSchema(path string, schema node) {
	var shape []string
	for _, key := range []string{
		"type", "$ref", "format", "default", "x-kubernetes-list-type", "x-kubernetes-list-map-keys",
		"x-kubernetes-map-type", "x-kubernetes-int-or-string", "x-kubernetes-preserve-unknown-fields",
	} {
		if value, ok := schema[key]; ok {
			shape = append(shape, strings.TrimPrefix(key, "x-kubernetes-")+"="+strings.Trim(compact(value), `"`))
		}
	}
	f[path] = strings.Join(shape, " ")
	for _, key := range []string{"maximum", "maxLength", "maxItems", "maxProperties", "minimum", "minLength", "minItems", "minProperties", "pattern"} {
		if value, ok := schema[key]; ok {
			f[path+" #"+key] = compact(value)
		}
	}
	for _, value := range items(schema["enum"]) {
		f[path+" #enum"], f[path+" = "+compact(value)] = "", ""
	}
	for _, name := range items(schema["required"]) {
		f[fmt.Sprint(path, " #requires ", name)] = ""
	}
	for _, rule := range items(schema["x-kubernetes-validations"]) {
		f[path+" #rule "+strings.Join(strings.Fields(fmt.Sprint(at(rule)["rule"])), " ")] = ""
	}
	for name, child := range at(schema, "properties") {
		f.addSchema(path+"."+name, at(child))
	}
	for key, step := range map[string]string{"items": "[]", "additionalProperties": "{}"} {
		if child := at(schema, key); child != nil {
			f.addSchema(path+step, child)
		}
	}
	for _, key := range []string{"allOf", "anyOf", "oneOf"} {
		for i, child := range items(schema[key]) {
			f.addSchema(fmt.Sprintf("%s|%s%d", path, key, i), at(child))
		}
	}
}

func resourceFacts(definitions ...string) facts {
	f := facts{}
	for _, text := range definitions {
		spec := at(parse(text), "spec")
		for _, version := range items(spec["versions"]) {
			kind := fmt.Sprint(at(spec, "names")["kind"], "/", at(version)["name"])
			f[kind+" served"] = fmt.Sprint(at(version)["served"], " ", spec["scope"], " as ", at(spec, "names")["plural"])
			for _, name := range items(at(spec, "names")["shortNames"]) {
				f[fmt.Sprint(kind, " short name ", name)] = ""
			}
			for name, how := range at(version, "subresources") {
				f[kind+" subresource "+name] = compact(how)
			}
			f.addSchema(kind, at(version, "schema", "openAPIV3Schema"))
		}
	}
	return f
}

func read(path string) string { return string(must(os.ReadFile(filepath.Join(repository, path)))) }

func TestResourcesOnlyGrow(t *testing.T) {
	var all []string
	for _, file := range must(os.ReadDir(repository + "/charts/slipway/files/crds")) {
		all = append(all, read("charts/slipway/files/crds/"+file.Name()))
	}
	hold(t, "resources", resourceFacts(all...))

	cluster := compact(parse(read("charts/slipway/files/crds/slipway.dev_clusters.yaml")))
	for _, c := range [][3]string{
		{`"deletionProtection":`, `"protected":`, "spec.deletionProtection is gone"},
		{`"Orphan"]`, `"Abandon"]`, `"Orphan" is gone`},
		{`"default":"cluster.local"`, `"default":"other.local"`, "spec.network.domain was"},
		{`"maximum":5000`, `"maximum":500`, "tighter limit: maximum"},
		{`"maximum":5000`, `"maximum":50000`, ""},
		{"self % 2 == 1", "self == 3", "tighter limit: rule"},
		{`"scope":"Namespaced"`, `"scope":"Cluster"`, "served was"},
		{`"required":["driver"]`, `"required":["driver","config"]`, "requires config"},
	} {
		wantBreak(t, resourceFacts(cluster), resourceFacts(edited(t, cluster, c[0], c[1])), c[2])
	}
}

func routeFacts(text string) facts {
	f, document := facts{}, parse(text)
	content := func(path string, holder node) {
		f[path], _ = holder["$ref"].(string)
		for media, body := range at(holder, "content") {
			f.addSchema(path+" "+media, at(body, "schema"))
		}
	}
	for path, methods := range at(document, "paths") {
		for method, operation := range at(methods) {
			if method == "parameters" {
				continue
			}
			route := strings.ToUpper(method) + " " + path
			f[route] = fmt.Sprint(at(operation)["operationId"])
			for _, parameter := range append(items(at(operation)["parameters"]), items(at(methods)["parameters"])...) {
				name := fmt.Sprint(at(parameter)["in"], " ", at(parameter)["name"])
				if f.addSchema(route+" "+name, at(parameter, "schema")); at(parameter)["required"] == true {
					f[route+" #requires "+name] = ""
				}
			}
			if body := at(operation, "requestBody"); body != nil {
				if content(route+" takes", body); body["required"] == true {
					f[route+" #requires a body"] = ""
				}
			}
			for status, response := range at(operation, "responses") {
				content(route+" answers "+status, at(response))
			}
		}
	}
	for name, response := range at(document, "components", "responses") {
		content("response "+name, at(response))
	}
	for name, schema := range at(document, "components", "schemas") {
		f.addSchema(name, at(schema))
	}
	return f
}

func TestRoutesOnlyGrow(t *testing.T) {
	document := compact(parse(read("docs/openapi.yaml")))
	promised := routeFacts(document)
	hold(t, "routes", promised)
	for _, c := range [][3]string{
		{`/plan":`, `/preview":`, "/plan is gone"},
		{`"name":"limit"`, `"name":"size"`, "query limit is gone"},
		{`"name":"limit"`, `"required":true,"name":"limit"`, "requires query limit"},
		{`"type":"boolean"`, `"type":"string"`, "was type=boolean"},
		{`"paths":{`, `"paths":{"/v1/new":{"get":{}},`, ""},
	} {
		wantBreak(t, promised, routeFacts(edited(t, document, c[0], c[1])), c[2])
	}
}
