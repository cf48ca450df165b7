package compat

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/testenv"
)

func objectKeys(e *testenv.Env) (keys []string) {
	e.Simulate("a", func(c *simulation.Cluster) { keys = slices.Sorted(maps.Keys(c.Objects)) })
	return keys
}

// The first release listed the add-ons' objects in the native engine's state, among the engine's own.
func TestAnAddonThatIsRemovedAroundAnUpgradeOfSlipwayIsPruned(t *testing.T) {
	const addon, removal = "/ConfigMap/default/one", "spec: {addons: null}"
	for name, whileStopped := range map[string]bool{"while no server runs": true, "after the new server has started": false} {
		t.Run(name, func(t *testing.T) {
			e, _, objects := open(t, "testdata/samples/4.zip")
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}}
			if _, err := e.API.Kube.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
				e.Must(err)
			}
			put(e, objects)
			if whileStopped {
				e.Patch("Cluster", "a", removal)
			}
			e.Start()
			if !whileStopped {
				e.Settle()
				e.Restart()
				if keys := objectKeys(e); !slices.Contains(keys, addon) {
					t.Fatalf("the add-on is gone while the spec lists it: %q", keys)
				}
				e.Patch("Cluster", "a", removal)
			}
			e.Await("a", v1.ClusterReady, "")
			if keys := objectKeys(e); slices.Contains(keys, addon) || len(keys) != systemObjects {
				t.Errorf("want the %d system objects and no other: %q", systemObjects, keys)
			}
			e.Delete("Cluster", "a")
			e.AwaitGone("Cluster", "a")
		})
	}
}

// systemObjects counts two role bindings and the seven objects of CoreDNS.
const systemObjects = 9
