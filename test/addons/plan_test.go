package addons

import (
	"fmt"
	"strings"
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestAPlanShowsAChartsObjectsAndHooksWithoutItsSecrets(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(
		generatedKey, configMap("'{{ .Values.tag }}'", ""), deployment("web", "{{ .Values.tag }}"), configMap("leaky", "{{ .Values.tag }}:{{ .Values.login }}"),
		configMap("copied", `{{ .Values.tag }} {{ dig "data" "key" "" (lookup "v1" "Secret" .Release.Namespace "theirs") | b64dec }}`),
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: random}, stringData: {value: 'generated-{{ randAlpha 9 }}'}}\n",
		hook("migrate", "ok", "pre-upgrade", 0, "hook-succeeded"), hook("seed", "ok", "post-install", 0, "hook-succeeded"),
		hook("export", "ok", "pre-delete", 0, "hook-succeeded"),
	))
	e.PutSecret("values", v1.SecretTypeAddon, map[string]string{"values.yaml": "login: a-precious-value"})
	e.applyAs("someone", "{apiVersion: v1, kind: Secret, metadata: {name: theirs}, stringData: {key: looked-up}}")
	addon := func(tag string) string {
		return strings.Replace(e.chart("app", "{tag: "+tag+"}"), "chart: {", "chart: {valuesSecret: values, ", 1)
	}
	in := " " + e.name + "/"
	e.slipway(fileOf(addon("v1")), "plan -f -", 0, "Deployment"+in+"web", "post-install", "the cluster does not exist yet")
	e.change(addon("v1"))
	e.pods.takeRuns()

	output := e.slipway(fileOf(addon("v2")), "plan -f -", 0,
		"Create ConfigMap"+in+"v2", "Delete ConfigMap"+in+"v1", `containers[main].image: "v1" -> "v2"`, "pre-upgrade", "Job"+in+"migrate",
		"Secret"+in+"random", "(hidden)", "v2:[redacted]", "v2 [redacted]")
	for _, unwanted := range []string{"a-precious-value", "generated-", "looked-up", "Secret" + in + "db", "seed"} {
		if strings.Contains(output, unwanted) {
			t.Errorf("the plan has %q:\n%s", unwanted, output)
		}
	}
	e.slipway(fileOf(), "plan -f - --field-manager test", 0, "pre-delete", "Job"+in+"export")
	if e.wantHistory("app", "deployed"); e.pods.takeRuns() != "" || e.get("ConfigMap", "v2") != nil {
		t.Error("a plan has changed the cluster")
	}
}

func TestTheValuesOfSecretsStayOutOfAFailure(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(`{{ $key := print "generated-" (randAlpha 9) }}`+"\n",
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {key: '{{ $key }}'}}\n",
		"---\n{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {type: '{{ $key }}'}}\n",
	))
	e.set(e.chart("app", "{a: 1}"))
	status := e.Await("a", v1.ClusterFailed, "[redacted]").Status
	e.AwaitEvent("[redacted]")
	if all := fmt.Sprint(status, status.Failure, e.Events()); strings.Contains(all, "generated-") {
		t.Errorf("the generated key is in %s", all)
	}
}
