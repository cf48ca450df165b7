package plugins

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/released"
)

func TestAPluginBuiltAgainstTheFirstReleaseStillWorks(t *testing.T) {
	plugin := released.Build(t, "./examples/plugin", "slipway-driver-example")
	e := setUp(t)
	endpoint, wantAtProvider := e.provider(repository + "/examples/plugin")
	e.PutSecret("token", v1.SecretTypeCredential, map[string]string{"token": "open-sesame"})
	e.slipway("", "driver add "+plugin+" --endpoint "+endpoint, 0, "driver/example is ready")
	driver, err := e.API.Drivers().Get(t.Context(), "example", metav1.GetOptions{})
	e.Must(err)
	if declared := driver.Status.Engine.Features; len(declared) > 0 {
		t.Fatalf("the plugin declares %v, so it is not that of the first release", declared)
	}

	// It declares no features, and is given all that the first release gave it.
	spec := func(nodes string) string {
		return "{engine: {driver: example, credentialSecret: token, config: {nodes: " + nodes + "}}, registries: [{host: registry.test}]}"
	}
	for _, nodes := range []string{"1", "3"} {
		e.Apply("Cluster", "a", spec(nodes))
		if status := e.Await("a", v1.ClusterReady, "").Status; status.Nodes.Summary != nodes+"/"+nodes || len(status.Waits) > 0 {
			t.Errorf("want %s nodes and no waits: %+v", nodes, status)
		}
		wantAtProvider("1 of 1")
	}
	e.slipway("", "kubeconfig a", 0, "cluster-1.invalid")

	e.Delete("Cluster", "a")
	e.AwaitGone("Cluster", "a")
	wantAtProvider("0 of 1")
}
