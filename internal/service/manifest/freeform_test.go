package manifest_test

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/service/manifest"
)

func withValues(values string) string {
	return "apiVersion: slipway.dev/v1\nkind: Cluster\nmetadata: {name: a}\nspec:\n  controlPlane: {machine: " +
		"{driver: simulated}}\n  addons:\n  - name: app\n    chart: {secret: app, values: " + values + "}\n"
}

func read(text string) ([]*manifest.Document, error) {
	reader := manifest.Reader{Drivers: builtin.Catalog(), Namespace: "default"}
	reader.Read("file", strings.NewReader(text))
	return reader.Result()
}

func TestChartValuesAreReadUnchanged(t *testing.T) {
	for written, want := range map[string]string{
		`{a: null, b: {c: ~, d: }, e: [null, {f: null}]}`:                    `{"a":null,"b":{"c":null,"d":null},"e":[null,{"f":null}]}`,
		`{a: {}, b: [], c: "", components: {d: {}}}`:                         `{"a":{},"b":[],"c":"","components":{"d":{}}}`,
		`{a: 9007199254740993, b: -9223372036854775808, c: 1e21, d: 1.5e-7}`: `{"a":9007199254740993,"b":-9223372036854775808,"c":1e+21,"d":1.5e-7}`,
		`{a: "1", b: '1.10', c: 007, d: 0x1F, e: 2027-01-04, f: "null"}`:     `{"a":"1","b":"1.10","c":"007","d":"0x1F","e":"2027-01-04","f":"null"}`,
		`{a: no, b: [On], c: "no", d: !!str off}`:                            `{"a":false,"b":[true],"c":"no","d":"off"}`,
		`{"": 1, 1.10: 2, on: 3, null: 4, a.b: 5}`:                           `{"":1,"1.10":2,"a.b":5,"null":4,"on":3}`,
		`{a: &a {b: null}, c: {<<: *a}}`:                                     `{"a":{"b":null},"c":{"b":null}}`,
	} {
		documents, err := read(withValues(written))
		if err != nil {
			t.Fatalf("%s: %v", written, err)
		}
		for _, object := range []*unstructured.Unstructured{documents[0].Object, documents[0].Defaulted} {
			if text, _ := json.Marshal(object); !strings.Contains(string(text), `"values":`+want) {
				t.Errorf("%s is read as %s", written, text)
			}
		}
	}
}

func TestANumberThatCannotBeStoredIsRefused(t *testing.T) {
	_, err := read(withValues(`{a: [{b: 18446744073709551615}]}`))
	if want := "file:8: spec.addons[0].chart.values.a[0].b: is a number that Kubernetes cannot store exactly"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestJSONKeepsTheCharactersThatYAMLWouldFoldOrRefuse(t *testing.T) {
	const text = "a\u0085b \u2028 c\u007f"
	documents, err := read(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"k": "` + text + `"}}`)
	if err != nil {
		t.Fatal(err)
	}
	if got, _, _ := unstructured.NestedString(documents[0].Object.Object, "stringData", "k"); got != text {
		t.Errorf("got %q", got)
	}
}

// BenchmarkRead reports what a value costs, from which the API's weights are set.
func BenchmarkRead(b *testing.B) {
	for name, item := range map[string]string{"numbers": "1,", "maps": "{a},", "pairs": "a: 1,"} {
		text := withValues("{a: [" + strings.Repeat(item, 50_000) + "]}")
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := read(text); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(manifest.Estimate([]byte(text)).Values), "values")
		})
	}
}
