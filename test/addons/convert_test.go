package addons

import (
	"strings"
	"testing"

	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

// storeAsFirstRelease stops the server, and leaves the state of a first release that has rendered the chart "app" to some objects.
// It applies as many of them as asked. test/e2e has the first release itself do all that.
func (e env) storeAsFirstRelease(objects string, applied int, finished bool) {
	e.T.Helper()
	e.change()
	before := e.State("a").Applied
	// The chart is not deployed until the ConfigMap exists.
	e.putChart("app", templates(`{{ if not (lookup "v1" "ConfigMap" .Release.Namespace "gate") }}{{ fail "closed" }}{{ end }}`+"\n", objects))
	e.set(e.chart("app", "{a: 1}"))
	e.Await("a", v1.ClusterFailed, "closed")
	e.Stop()
	e.applyAs("kubectl", configMap("gate", "open"))

	rendered, err := workload.ParseObjects(strings.NewReplacer("NS", e.name, "{{ randAlpha 9 }}", "generated").Replace(objects))
	e.Must(err)
	for _, object := range rendered[:applied] {
		e.Must(e.objects.Apply(e.T.Context(), object))
	}
	state := e.State("a")
	state.Addons = nil
	state.Applied.Config.Addons[0].Manifest, err = workload.EncodeObjects(rendered)
	e.Must(err)
	if !finished {
		state.Attempt, state.Applied = state.Applied, before
	}
	e.Must(store.New(e.API.Kube.CoreV1()).Save(e.T.Context(), state))
}

func TestAChartOfTheFirstReleaseIsAdoptedIfItWasAppliedAndOtherwiseInstalled(t *testing.T) {
	t.Parallel()
	objects := configMap("key", "{{ randAlpha 9 }}") + configMap("other", "1") + configMap("last", "1")
	for name, c := range map[string]struct {
		applied           int
		finished, adopted bool
	}{
		"it was applied":                  {3, true, true},
		"an object was deleted since":     {1, true, true},
		"all objects were deleted since":  {0, true, false},
		"the change had applied it":       {3, false, true},
		"the change had applied a part":   {1, false, false},
		"the change had not got that far": {0, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			e := setUp(t)
			e.storeAsFirstRelease(objects, c.applied, c.finished)
			e.Start()
			e.Await("a", v1.ClusterReady, "")
			e.wantHistory("app", "deployed")
			e.awaitField("ConfigMap", "last", "data.value", "1")
			if key := e.field("ConfigMap", "key", "data.value"); (key == "generated") != c.adopted {
				t.Errorf("the generated value is %q", key)
			}
		})
	}
}

func TestAChartOfTheFirstReleaseIsUninstalledIfItWasRemovedDuringTheUpgrade(t *testing.T) {
	e := setUp(t)
	e.storeAsFirstRelease(configMap("app", "1")+claim, 2, true)
	e.set()
	e.Start()
	e.Await("a", v1.ClusterReady, "")
	if e.wantHistory("app", ""); e.get("ConfigMap", "app") != nil || e.get("PersistentVolumeClaim", "data") == nil {
		t.Error("want the ConfigMap deleted, and the claim kept")
	}
}
