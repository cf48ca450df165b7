package plugins

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/company"
	"slipway.dev/slipway/test/support/puppet"
)

// The management cluster also stands for the one that the plugin has created.
func TestAddonsAreAppliedChangedAndPrunedWithAPluginsKubeconfig(t *testing.T) {
	e := setUp(t)
	e.slipway("", "driver add "+build(t, repository, "./test/support/puppet/slipway-driver-puppet", "slipway-driver-puppet"), 0)
	e.PutSecret("access", v1.SecretTypeCredential, map[string]string{"endpoint": e.API.Config.Host, "kubeconfig": e.AdminKubeconfig()})

	// Each step maps the names of the add-ons' ConfigMaps to their values.
	for _, want := range []map[string]string{{"one": "old", "two": "old"}, {"one": "new", "two": "old"}, {"one": "new"}, {}} {
		const format = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s, labels: {from: addon}}, data: {value: %s}}"
		var addons string
		for name, value := range want {
			addons += fmt.Sprintf("{name: %s, manifest: %q},", name, fmt.Sprintf(format, name, e.Namespace, value))
		}
		e.Apply("Cluster", "a", "{engine: {driver: puppet, credentialSecret: access}, addons: ["+addons+"]}")
		e.Await("a", v1.ClusterReady, "")

		list, err := e.API.Kube.CoreV1().ConfigMaps(e.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "from=addon"})
		e.Must(err)
		got := map[string]string{}
		for _, configMap := range list.Items {
			got[configMap.Name] = configMap.Data["value"]
		}
		var seen puppet.Seen
		e.Must(json.Unmarshal(e.State("a").Engine, &seen))
		if !maps.Equal(got, want) || len(seen.Request.Config.Addons) > 0 {
			t.Fatalf("the cluster has %v, want %v; the plugin got the add-ons %v", got, want, seen.Request.Config.Addons)
		}
	}

	archive := company.Chart(t, map[string]string{"templates/a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: from-a-chart}}"})
	e.PutSecret("chart", v1.SecretTypeAddon, map[string]string{"a.tgz": string(archive)})
	e.Apply("Cluster", "a", "{engine: {driver: puppet, credentialSecret: access}, addons: [{name: app, chart: {secret: chart, namespace: "+e.Namespace+"}}]}")
	e.Await("a", v1.ClusterReady, "")
	if names := e.SecretNames(); !slices.Contains(names, "sh.helm.release.v1.app.v1") {
		t.Errorf("there is no Helm release among %q", names)
	}
}
