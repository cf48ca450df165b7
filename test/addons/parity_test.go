package addons

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/company"
)

func hook(name, image, events string, weight int, policy string) string {
	return job(name, image, fmt.Sprintf("helm.sh/hook: '%s', helm.sh/hook-weight: '%d', helm.sh/hook-delete-policy: '%s'", events, weight, policy))
}

func crd(group string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.%s}, spec: {group: %[1]s,
  scope: Namespaced, names: {kind: Thing, plural: things},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, group)
}

func with(files map[string]string, more map[string]string) map[string]string {
	maps.Copy(files, more)
	return files
}

// parityCase is a chart with the values of its install, of a change, and of a change that fails. GROUP stands for an API group of its own.
type parityCase struct {
	files                    map[string]string
	install, change, failing string
	// failure is in the message of the change that fails, and runs are the Jobs of the first change, which shows that the comparison has substance.
	failure, runs string
}

var parityCases = map[string]parityCase{
	"hooks": {
		files: templates(
			configMap("settings", "{{ .Values.tag }} {{ .Release.Revision }} {{ .Release.IsInstall }}"),
			hook("migrate", "{{ .Values.tag }}", "pre-upgrade", 5, "before-hook-creation"),
			hook("prepare", "ok", "pre-install,pre-upgrade", -5, "before-hook-creation,hook-succeeded"),
			hook("seed", "ok", "post-install", 0, "hook-succeeded"),
			hook("announce", "{{ .Values.tag }}", "post-upgrade,post-rollback", 0, "before-hook-creation"),
			hook("export", "ok", "pre-delete", 0, "hook-succeeded"),
			hook("tidy", "ok", "post-delete", 0, "hook-succeeded"),
			hook("check", "ok", "test", 0, "hook-succeeded"),
		),
		install: "{tag: v1}", change: "{tag: v2}", failing: "{tag: " + imageFails + "}",
		failure: "pod NS/migrate-0: container main has exited with code 3", runs: "prepare:ok migrate:v2 announce:v2",
	},
	"lookup and an upgrade that is refused halfway": {
		files: templates(
			generatedKey,
			configMap("'{{ .Values.name }}'", `{{ len (lookup "v1" "Secret" .Release.Namespace "db") | min 1 }}`),
			"---\n{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {clusterIP: None, ports: [{port: {{ .Values.port }} }]}}\n",
			"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}}\n",
		),
		install: "{name: one, port: 80}", change: "{name: two, port: 81}", failing: "{name: three, port: 99999}", failure: "must be between 1 and 65535",
	},
	"CRDs and capabilities": {
		files: with(templates(
			`{{ if not (.Capabilities.APIVersions.Has "GROUP/v1/Thing") }}{{ fail "no CRD" }}{{ end }}`+"\n",
			"---\n{apiVersion: GROUP/v1, kind: Thing, metadata: {name: a}, spec: {size: {{ required \"size is missing\" .Values.size }} }}\n",
			configMap("version", "{{ .Capabilities.KubeVersion }} {{ len .Capabilities.APIVersions | min 50 }}"),
		), map[string]string{"crds/things.yaml": crd("GROUP")}),
		install: "{size: 1}", change: "{size: 2}", failing: "{other: 1}", failure: "size is missing",
	},
	"subcharts with null values and an upgrade that does not become ready": {
		files: with(templates(configMap("values", "{{ toJson .Values.limits }}"), deployment("web", "{{ .Values.image }}")), map[string]string{
			"Chart.yaml":                      "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [{name: cache, version: 1.0.0, condition: cache.enabled}]}",
			"values.yaml":                     "{image: v1, limits: {cpu: 1, memory: 2}, global: {zone: a}, cache: {enabled: true}}",
			"charts/cache/Chart.yaml":         "{apiVersion: v2, name: cache, version: 1.0.0}",
			"charts/cache/values.yaml":        "{options: {size: 1, ttl: 2}}",
			"charts/cache/templates/all.yaml": templates(configMap("cache", "{{ .Values.global.zone }} {{ toJson .Values.options }}"))["templates/all.yaml"],
		}),
		install: "{limits: {cpu: null}, global: {zone: b}, cache: {options: {ttl: null}}}", change: "{image: v2, cache: {enabled: false}}",
		failing: "{image: " + imageMissing + "}", failure: "pod NS/web-0: container main cannot start: ErrImagePull",
	},
}

func (n target) group() string { return n.name + ".test" }

func (n target) filesOf(c parityCase) map[string]string {
	files := map[string]string{}
	for name, content := range c.files {
		files[name] = strings.ReplaceAll(content, "GROUP", n.group())
	}
	return files
}

// snapshot describes all that a release has left in a namespace, without what differs between any two namespaces.
func (e env) snapshot(n target) map[string]string {
	all := map[string]string{"history": n.history("app"), "runs": n.pods.takeRuns()}
	if all["history"] != "" {
		all["values"] = n.helm("get", "values", "app")
		// Versions of Helm differ in the blank lines between documents.
		all["manifest"] = strings.Join(strings.Fields(n.helm("get", "manifest", "app")), " ")
	}
	for _, resource := range []schema.GroupVersionResource{
		{Version: "v1", Resource: "configmaps"}, {Version: "v1", Resource: "secrets"}, {Version: "v1", Resource: "services"},
		{Group: "apps", Version: "v1", Resource: "deployments"}, {Group: "batch", Version: "v1", Resource: "jobs"},
		{Group: n.group(), Version: "v1", Resource: "things"},
	} {
		list, err := e.API.Dynamic.Resource(resource).Namespace(n.name).List(e.T.Context(), metav1.ListOptions{LabelSelector: "owner!=helm"})
		all[resource.Resource+" are served"] = fmt.Sprint(err == nil)
		for i := 0; err == nil && i < len(list.Items); i++ {
			all[resource.Resource+" "+list.Items[i].GetName()] = e.describe(&list.Items[i])
		}
	}
	replacements := []string{n.name, "NS"}
	if key := n.field("Secret", "db", "data.key"); key != "" {
		replacements = append(replacements, key, "KEY")
	}
	for name, text := range all {
		all[name] = strings.NewReplacer(replacements...).Replace(text)
	}
	return all
}

func (e env) describe(object *unstructured.Unstructured) string {
	var managers []string
	for _, entry := range object.GetManagedFields() {
		if entry.Subresource == "" {
			managers = append(managers, entry.Manager+" "+string(entry.Operation))
		}
	}
	uid := string(object.GetUID())
	object.Object["metadata"] = map[string]any{
		"labels": object.GetLabels(), "annotations": object.GetAnnotations(), "generation": object.GetGeneration(), "managers": managers,
	}
	delete(object.Object, "status")
	text, err := yaml.Marshal(object.Object)
	e.Must(err)
	return strings.ReplaceAll(string(text), uid, "UID")
}

func TestSlipwayAndHelmLeaveAClusterAlike(t *testing.T) {
	t.Parallel()
	for name, c := range parityCases {
		t.Run(name, func(t *testing.T) {
			e, reference := setUp(t), newTarget(t)
			e.putChart("app", e.filesOf(c))
			archive := writeFile(t, company.Chart(t, reference.filesOf(c)))
			upgrade := func(values string, flags ...string) (string, error) {
				return reference.tryHelm(append([]string{"upgrade", "--install", "app", archive, "--reset-values", "-f", writeFile(t, []byte(values))}, flags...)...)
			}
			compare := func(stage string) map[string]string {
				t.Helper()
				got := e.snapshot(e.target)
				if diff := cmp.Diff(e.snapshot(reference), got); diff != "" {
					t.Fatalf("after the %s (-helm +Slipway):\n%s", stage, diff)
				}
				return got
			}

			e.change(e.chart("app", c.install))
			// The helm command may render before discovery shows a CRD that it has created. It has then stored no revision.
			await.Nil(t, func() error {
				output, err := upgrade(c.install)
				if err != nil && !strings.Contains(output, "no CRD") && !strings.Contains(output, "no matches for kind") {
					t.Fatal(output)
				}
				return err
			})
			compare("install")
			key := e.field("Secret", "db", "data.key")

			e.change(e.chart("app", c.change))
			if output, err := upgrade(c.change); err != nil {
				t.Fatal(output)
			}
			if got := compare("change"); got["runs"] != c.runs || got["history"] != "superseded deployed" {
				t.Errorf("the change has run %q, and left the history %q", got["runs"], got["history"])
			}

			e.set(e.chart("app", c.failing, "timeout: 10s"))
			e.Await("a", v1.ClusterFailed, strings.ReplaceAll(c.failure, "NS", e.name))
			// Going back ends the retries, and has nothing left to do.
			e.change(e.chart("app", c.change))
			if output, err := upgrade(c.failing, "--rollback-on-failure", "--timeout", "10s"); err == nil {
				t.Fatal(output)
			}
			compare("failed change")
			if now := e.field("Secret", "db", "data.key"); now != key {
				t.Errorf("the generated key was %q, and is %q", key, now)
			}

			e.change()
			reference.helm("uninstall", "app")
			compare("removal")
		})
	}
}
