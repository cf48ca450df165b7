package manifest_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/service/manifest"
)

func TestTheEditorsSchemaTakesTheExamplesAndFindsSlips(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	text, err := manifest.Schema(builtin.Catalog())
	must(err)
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	must(err)
	compiler := jsonschema.NewCompiler()
	must(compiler.AddResource("urn:slipway", document))
	schema, err := compiler.Compile("urn:slipway")
	must(err)
	check := func(text string) error {
		asJSON, err := yaml.YAMLToJSON([]byte(text))
		must(err)
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(asJSON))
		must(err)
		return schema.Validate(value)
	}
	examples, _ := filepath.Glob("../../../examples/*.yaml")
	if len(examples) == 0 {
		t.Fatal("no examples")
	}
	for _, file := range examples {
		content, err := os.ReadFile(file)
		must(err)
		for part := range strings.SplitSeq(string(content), "\n---\n") {
			if err := check(part); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
	}
	for spec, want := range map[string]string{
		"{pols: []}":           "pols",
		"{deletionPolicy: No}": "deletionPolicy",
		"{pools: [{name: w, machine: {driver: ssh, config: {hots: a}}}]}": "hots",
		"{engine: {driver: simulated, config: {broken: true}}}":           "broken",
	} {
		if err := check("{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: a}, spec: " + spec + "}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", spec, err)
		}
	}
}
