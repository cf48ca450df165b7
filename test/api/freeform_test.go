package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"slipway.dev/slipway/test/support/clitest"
	"slipway.dev/slipway/test/support/testenv"
)

// awkward are values that some reader or writer of YAML or JSON would change.
const awkward = `{"none": null, "nested": {"none": null, "map": {}, "list": [], "text": ""}, "items": [null, {}, [], {"none": null}],
"big": 9007199254740993, "least": -9223372036854775808, "huge": 1e21, "tiny": 1.5e-7, "texts": ["1.10", "007", "1e3", "no", "null", "~", " a ", "2027-01-04"],
"lines": "a\r\nb\n", "controls": "a\u0085b\u007f\u2028\t", "": 1, "a.b": 2, "a": {"b": 3}, "1": 4, "true": 5,
	"__proto__": {"x": 6}, "constructor": {"y": null}, "config": {"z": []}}`

func withValues(values string) string {
	return fmt.Sprintf("{controlPlane: {machine: {driver: simulated}}, addons: [{name: app, chart: {secret: app-chart, values: %s}}]}", values)
}

// canonical spells JSON in one way, with all the digits of its integers.
func canonical(t *testing.T, text string) string {
	t.Helper()
	var object unstructured.Unstructured
	if err := utiljson.Unmarshal([]byte(text), &object.Object); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	again, _ := json.Marshal(object.Object)
	return string(again)
}

func wantValues(e *testenv.Env, after, want string) {
	e.T.Helper()
	if got := canonical(e.T, string(e.Cluster("a").Spec.Addons[0].Chart.Values.Raw)); got != canonical(e.T, want) {
		e.T.Errorf("after %s, the values are\n%s, want\n%s", after, got, canonical(e.T, want))
	}
}

func slipway(e *testenv.Env, stdin string, args ...string) string {
	e.T.Helper()
	output, code := clitest.Run(e.T, stdin, append(args, "--kubeconfig", e.Kubeconfig, "-n", e.Namespace)...)
	if code != 0 {
		e.T.Fatalf("slipway %s: exit status %d: %s", strings.Join(args, " "), code, output)
	}
	return output
}

func TestApplyStoresChartValuesAsTheyAreWrittenWhateverWasThere(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, nil)
	e.Stop()
	apply := func(values string) string {
		return slipway(e, resource("Cluster", "a", withValues(values)), "apply", "--yes", "-f", "-")
	}
	for _, values := range []string{
		`{"a": {"b": 1}, "c": {"d": {"e": 1}}, "l": [1]}`, `{"a": {}, "c": {"d": {}}, "l": [], "n": 1}`, `{"a": {"b": 1}}`, `{}`, `{"a": null}`,
		awkward,
	} {
		apply(values)
		wantValues(e, "apply", values)
		generation := e.Cluster("a").Generation
		if output := apply(values); !strings.Contains(output, "unchanged") || e.Cluster("a").Generation != generation {
			t.Errorf("applying %s again changes it: %s", values, output)
		}
	}
	for _, format := range []string{"yaml", "json"} {
		exported := slipway(e, "", "get", "cluster", "a", "-o", format)
		apply(`{"a": 1}`)
		slipway(e, exported, "apply", "--yes", "-f", "-")
		wantValues(e, "an export as "+format, awkward)
	}

	// Another manager's keys stay, unless a null is applied over them. A map of theirs that loses its last key does not become null.
	apply(`{"a": 1}`)
	e.Patch("Cluster", "a", `spec: {addons: [{name: app, chart: {secret: app-chart, values: {kept: {x: 1}, removed: {x: 1}, emptied: {x: 1}}}}]}`)
	apply(`{"kept": {}, "removed": null, "emptied": {"x": 2}}`)
	wantValues(e, "applying over another manager's", `{"kept": {"x": 1}, "removed": null, "emptied": {"x": 2}}`)
	apply(`{"removed": null}`)
	wantValues(e, "removing a last key", `{"kept": {"x": 1}, "removed": null}`)
}

func TestTheAPIPassesChartValuesUnchangedAndItsPlanShowsEachChange(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Stop()
	file, a := resource("Cluster", "a", withValues(awkward)), s.in+"/clusters/a"
	s.call(s.editor, "POST", s.in+"/validate", file).want(http.StatusOK, canonical(t, awkward))
	s.call(s.editor, "POST", s.in+"/clusters", file).want(http.StatusCreated)
	wantValues(s.Env, "POST", awkward)
	read := s.call(s.editor, "GET", a, "").want(http.StatusOK, canonical(t, awkward))
	s.call(s.editor, "PUT", a, read.body).want(http.StatusOK, `"generation":1,`)

	s.call(s.editor, "PUT", a, resource("Cluster", "a", withValues(`{l: [{name: x, v: 1}, {name: z, v: 2}], a: {b: 1}, m: {}}`)),
		"If-Match", "*").want(http.StatusOK)
	edited := resource("Cluster", "a", withValues(`{l: [{name: z, v: 2}, {name: x, v: 1}], a.b: 1, m: null, e: []}`))
	s.call(s.editor, "PUT", a+"?dryRun=true", edited, "If-Match", "*").want(http.StatusOK,
		`values.m","from":"{}","to":"null"`, `values.e","to":"[]"`, `values.a\\.b","to":"1"`, `values.a.b","from":"1"`, `values.l (order)"`)
}

func TestAControllerCanSetANullInADriversConfig(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, nil)
	e.Apply("MachineDeployment", "w", "{clusterName: absent, paused: true, replicas: 0, selector: "+
		"{matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {driver: acme, config: {disk: 1}}}}")
	e.Settle()
	pool, err := e.API.MachineDeployments(e.Namespace).Get(t.Context(), "w", metav1.GetOptions{})
	e.Must(err)
	const config = `{"big":9007199254740993,"disk":null}`
	pool.Spec.Template.Spec.Config.Raw = []byte(config)
	pool, err = e.Server.MachineDeployments.Update(t.Context(), pool)
	e.Must(err)
	if got := string(pool.Spec.Template.Spec.Config.Raw); got != config {
		t.Errorf("the config is %s", got)
	}
}
