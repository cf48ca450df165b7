package addons

import (
	"fmt"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestCRDsAreUpdatedWithTheChartsVersionOnceThatHasBeenRendered(t *testing.T) {
	e := setUp(t)
	version := func(number string, template string) map[string]string {
		return with(templates(template), map[string]string{
			"Chart.yaml":  "{apiVersion: v2, name: app, version: " + number + "}",
			"crds/a.yaml": strings.Replace(crd(e.group()), "type: object,", "type: object, description: from "+number+",", 1),
		})
	}
	wantCRD := func(number string) {
		t.Helper()
		ref := workload.ObjectRef{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition", Name: "things." + e.group()}
		live, err := e.objects.Get(t.Context(), ref)
		if spec := fmt.Sprint(live.Object["spec"]); err != nil || !strings.Contains(spec, "from "+number) {
			t.Fatalf("want the CRD of %s: %s: %v", number, spec, err)
		}
	}
	// This is how Helm 3 applies objects.
	e.helm("install", "app", e.putChart("app", version("1.0.0", configMap("app", "1"))), "--server-side=false")
	e.change(takingOver(e.chart("app", "{a: 1}")))

	e.putChart("app", version("2.0.0", `{{ fail "broken" }}`))
	e.Await("a", v1.ClusterFailed, "broken")
	wantCRD("1.0.0")
	e.putChart("app", version("3.0.0", configMap("app", "3")))
	e.Await("a", v1.ClusterReady, "")
	wantCRD("3.0.0")
}
