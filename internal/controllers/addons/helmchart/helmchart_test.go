package helmchart

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/egress"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/company"
)

func release(t *testing.T, files map[string]string, values ...string) Release {
	r := Release{Archive: company.Chart(t, files), Name: "rel", Namespace: "apps", KubeVersion: "v1.34.3", APIVersions: []string{"extra.test/v1"}}
	for _, text := range values {
		r.Values = append(r.Values, []byte(text))
	}
	return r
}

func TestAChartBecomesItsObjectsInHelmsOrder(t *testing.T) {
	hook := func(name, events string) string {
		const job = "---\n{apiVersion: batch/v1, kind: Job, metadata: {name: %s, annotations: {helm.sh/hook: %q}}, spec: {ttlSecondsAfterFinished: 1}}\n"
		return fmt.Sprintf(job, name, events)
	}
	text, err := Render(t.Context(), release(t, map[string]string{
		"Chart.yaml":                    "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [{name: extra, version: 1.0.0, condition: extra.enabled}]}",
		"values.yaml":                   "{a: chart, b: chart, c: chart, extra: {enabled: false}}",
		"templates/NOTES.txt":           "Hello",
		"templates/empty.yaml":          "# nothing\n---\n",
		"charts/extra/Chart.yaml":       "{apiVersion: v2, name: extra, version: 1.0.0}",
		"charts/extra/templates/a.yaml": "{apiVersion: v1, kind: Service, metadata: {name: extra}}",
		"crds/a.yaml": "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: zones.a.test}, " +
			"spec: {group: a.test, scope: Cluster, names: {kind: Zone}}}",
		"templates/hooks.yaml": hook("after", "post-install,post-upgrade") + hook("before", "pre-install") + hook("test", "test") + hook("last", "pre-delete"),
		"templates/a.yaml": `{apiVersion: a.test/v1, kind: Zone, metadata: {name: z}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r, namespace: apps}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: twice, name: "{{ .Release.Name }}"}
data:
  values: {{ .Values.a }} {{ .Values.b }} {{ .Values.c }}
  outside: {{ lookup "v1" "Secret" "" "" | len }}/{{ getHostByName "localhost" }}/
  apis: {{ .Capabilities.KubeVersion.Minor }}
    {{- range list "policy/v1/PodDisruptionBudget" "policy/v1beta1" "extra.test/v1" }} {{ $.Capabilities.APIVersions.Has . }}{{ end }}`,
	}, `{"b": "spec", "c": "spec"}`, "\ufeffc: secret\r\n"))
	objects, parseErr := workload.ParseObjects(text)
	if err = errors.Join(err, parseErr); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, object := range objects {
		name, _, _ := strings.Cut(workload.RefOf(object).String(), "-")
		got = append(got, name)
	}
	want := []string{"CustomResourceDefinition zones.a.test", "Job apps/before", "ConfigMap apps/rel", "ClusterRole r", "Zone z", "Job apps/after"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	for want, present := range map[string]bool{
		"chart spec secret": true, `"0//"`: true, "34 true false true": true, `"helm.sh/resource-policy":"keep"`: true, "ttlSeconds": false,
	} {
		if strings.Contains(text, want) != present {
			t.Errorf("want %q to be there: %t\n%s", want, present, text)
		}
	}
}

func TestABadChartIsRefusedWithItsCause(t *testing.T) {
	for want, r := range map[string]Release{
		"not an archive":        {Archive: []byte("<html>")},
		"a.yaml:1:3): set it":   release(t, map[string]string{"templates/a.yaml": `{{ required "set it" .Values.x }}`}),
		"a.yaml: document 1":    release(t, map[string]string{"templates/a.yaml": "kind: ConfigMap"}),
		"needs Kubernetes <1.3": release(t, map[string]string{"Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0, kubeVersion: <1.30}"}),
		"lacks the chart db": release(t, map[string]string{
			"Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [{name: db, version: 1.0.0}]}",
		}),
		"'/size': got string": release(t, map[string]string{"values.schema.json": `{"properties": {"size": {"type": "integer"}}}`}, "size: big"),
		"MiB of memory":       release(t, map[string]string{"templates/a.yaml": `{{ range 700 }}{{ repeat 1000000 "x" }}{{ end }}`}),
	} {
		if _, err := Render(t.Context(), r); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q: %v", want, err)
		}
	}
}

func TestChartsComeFromRepositoriesURLsAndRegistries(t *testing.T) {
	root, chart := company.Root(t), company.Chart(t, nil)
	serve := func(handler http.HandlerFunc) string {
		return company.Serve(t, company.Secure(t, company.Listen(t), root, "127.0.0.1"), handler)
	}
	elsewhere := serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the password has gone to another server")
		}
		_, _ = w.Write(chart)
	})
	registry := company.Registry(t, map[string]ociv1.Image{"charts/app:1.0.0_b": company.Artifact(t, chart), "charts/app:2.0.0": empty.Image})
	host := serve(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case password != "right":
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/repo/index.yaml":
			_, _ = fmt.Fprintf(w, "entries:\n  app:\n  - {version: v1.0.0, digest: %x, urls: [app.tgz]}\n"+
				"  - {version: 2.0.0, urls: ['https://%s/a']}\n  - {version: 3.0.0, digest: abc, urls: [app.tgz]}",
				sha256.Sum256(chart), elsewhere)
		case r.URL.Path == "/repo/app.tgz":
			_, _ = w.Write(chart)
		case r.URL.Path == "/huge":
			_, _ = w.Write(make([]byte, maxArchiveBytes+1))
		case r.URL.Path == "/https", r.URL.Path == "/http":
			http.Redirect(w, r, r.URL.Path[1:]+"://"+elsewhere, http.StatusFound)
		default:
			registry.ServeHTTP(w, r)
		}
	})
	transport := &http.Transport{DisableKeepAlives: true}
	egress.Route{CAs: root.Cert}.Configure(transport)
	in := func(repository, version string) v1.Chart {
		return v1.Chart{Repository: repository, Name: "app", Version: version}
	}
	web, oci := "https://"+host, "oci://"+host+"/charts"
	for _, c := range []struct {
		chart   v1.Chart
		problem string
	}{
		{in(web+"/repo/", "1.0.0"), ""},
		{in(web+"/repo", "2.0.0"), ""},
		{v1.Chart{URL: web + "/https"}, ""},
		{in(oci, "1.0.0+b"), ""},
		{in(web+"/repo", "3.0.0"), "does not have the SHA-256"},
		{in(web+"/repo", "4.0.0"), "no version 4.0.0 of app, but among others v1.0.0"},
		{in(web+"/none", "1.0.0"), "404"},
		{v1.Chart{URL: web + "/http"}, "HTTPS only"},
		{v1.Chart{URL: web + "/huge"}, "larger than 20 MiB"},
		{in(oci, "2.0.0"), "not a Helm chart"},
	} {
		got, err := Source{Chart: c.chart, Username: "u", Password: "right", Transport: transport}.Fetch(t.Context())
		if c.problem == "" && (err != nil || !slices.Equal(got, chart)) || c.problem != "" && !strings.Contains(fmt.Sprint(err), c.problem) {
			t.Errorf("%+v: want %q: %v", c.chart, c.problem, err)
		}
	}
}
