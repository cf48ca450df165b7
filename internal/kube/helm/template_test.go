package helm

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/sys/confined"
	"slipway.dev/slipway/test/support/company"
)

func request(t *testing.T, files map[string]string, values ...string) Request {
	r := Request{Ref: Ref{Name: "rel", Namespace: "apps"}, Chart: Chart{Archive: company.Chart(t, files), APIVersions: []string{"extra.test/v1"}}}
	for _, text := range values {
		r.Values = append(r.Values, []byte(text))
	}
	return r
}

// template returns the manifest that a request is rendered to without a cluster.
func template(t *testing.T, r Request) (string, error) {
	result, err := Template(t.Context(), r, "v1.34.3")
	if err != nil {
		return "", err
	}
	if result.Problem != nil {
		return "", errors.New(result.Problem.Message)
	}
	return result.Rendered.Manifest, nil
}

func TestATemplateHasItsObjectsHooksAndCRDsInHelmsOrder(t *testing.T) {
	hook := func(name, events string, weight int) string {
		const job = "---\n{apiVersion: batch/v1, kind: Job, metadata: {name: %s, annotations: {helm.sh/hook: %q, helm.sh/hook-weight: '%d'}}}\n"
		return fmt.Sprintf(job, name, events, weight)
	}
	result, err := Template(t.Context(), request(t, map[string]string{
		"Chart.yaml":                    "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [{name: extra, version: 1.0.0, condition: extra.enabled}]}",
		"values.yaml":                   "{a: chart, b: chart, c: chart, extra: {enabled: false}}",
		"templates/NOTES.txt":           "Hello",
		"templates/empty.yaml":          "# nothing\n---\n",
		"charts/extra/Chart.yaml":       "{apiVersion: v2, name: extra, version: 1.0.0}",
		"charts/extra/templates/a.yaml": "{apiVersion: v1, kind: Service, metadata: {name: extra}}",
		"crds/a.yaml":                   "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: zones.a.test}}",
		"templates/hooks.yaml": hook("after", "post-install,post-upgrade", -9) + hook("a", "pre-install", 2) + hook("b", "pre-install", 1) +
			hook("test", "test", 0) + hook("last", "pre-delete", 0),
		"templates/a.yaml": `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r, namespace: apps}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: twice, name: "{{ .Release.Name }}"}
data:
  values: {{ .Values.a }} {{ .Values.b }} {{ .Values.c }}
  outside: {{ lookup "v1" "Secret" "" "" | len }}/{{ getHostByName "localhost" }}/
  apis: {{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.APIVersions.Has "extra.test/v1" }}`,
	}, `{"b": "spec", "c": "spec"}`, "\ufeffc: secret\r\n"), "v1.34.3")
	if err != nil || result.Problem != nil {
		t.Fatal(err, result.Problem)
	}
	objects, err := workload.ParseObjects(result.Rendered.Manifest)
	got := fmt.Sprint(result.Rendered.CRDs, result.Rendered.Hooks)
	for _, object := range objects {
		got += fmt.Sprint(", ", workload.RefOf(object), " of ", ownerOf(object))
	}
	const want = "[CustomResourceDefinition zones.a.test] [{pre-install Job apps/b} {pre-install Job apps/a} {post-install Job apps/after}], " +
		"ConfigMap apps/rel of apps/rel, ClusterRole r of apps/rel"
	if err != nil || got != want {
		t.Errorf("got %s: %v", got, err)
	}
	for _, want := range []string{"chart spec secret", `"0//"`, "34 true"} {
		if !strings.Contains(result.Rendered.Manifest, want) {
			t.Errorf("want %q in %s", want, result.Rendered.Manifest)
		}
	}
}

func TestABadChartIsRefusedWithItsCause(t *testing.T) {
	only := func(file, content string, values ...string) Request {
		return request(t, map[string]string{file: content}, values...)
	}
	for _, c := range []struct {
		request   Request
		want      string
		permanent bool
	}{
		{Request{Chart: Chart{Archive: []byte("<html>")}}, "not an archive", true},
		{only("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [{name: db, version: 1.0.0}]}"), "lacks the chart db", true},
		{only("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0, type: library}"), "library chart", true},
		{only("templates/a.yaml", `{{ required "set it" .Values.x }}`), "a.yaml:1:3): set it", false},
		{only("templates/a.yaml", "kind: ConfigMap"), "lacks apiVersion or kind", false},
		{only("templates/a.yaml", `{{ env "HOME" }}`), `"env" not defined`, false},
		{only("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0, kubeVersion: <1.30}"), "requires kubeVersion: <1.30", false},
		{only("values.schema.json", `{"properties": {"size": {"type": "integer"}}}`, "size: big"), "'/size': got string", false},
	} {
		result, err := Template(t.Context(), c.request, "v1.34.3")
		if problem := result.Problem; err != nil || problem == nil || !strings.Contains(problem.Message, c.want) || problem.Permanent != c.permanent {
			t.Errorf("want %q: %+v: %v", c.want, problem, err)
		}
	}
	_, err := template(t, only("templates/a.yaml", `{{ range 700 }}{{ repeat 1000000 "x" }}{{ end }}`))
	if !errors.Is(err, confined.ErrMemory) || !strings.Contains(err.Error(), "MiB of memory") {
		t.Errorf("a chart that takes too much memory gives %v", err)
	}
}
