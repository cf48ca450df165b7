package controllers

import (
	"fmt"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/workload"
)

func withAddon(name string, objects ...string) string {
	return fmt.Sprintf("{controlPlane: {machine: {driver: simulated}}, addons: [{name: %s, manifest: %q}]}", name, strings.Join(objects, "\n---\n"))
}

func TestRemovingAnAddonKeepsDataAndWhatWasThereBefore(t *testing.T) {
	t.Parallel()
	const bare = "{controlPlane: {machine: {driver: simulated}}}"
	e := setUp(t, bare)
	theirs := workload.ObjectRef{APIVersion: "v1", Kind: "ConfigMap", Namespace: "default", Name: "theirs"}
	e.Simulate("a", func(c *simulation.Cluster) { c.Objects[theirs.Key()] = theirs })
	e.change(withAddon("shop",
		"{apiVersion: v1, kind: Namespace, metadata: {name: shop}}",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop}}",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: theirs, namespace: default}}",
		"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db, namespace: shop}}",
		"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: cache, namespace: shop, annotations: {slipway.dev/prune: 'true'}}}"))

	plan, _ := e.try(document("a", bare), "plan", "-f", "-", "--field-manager", "test")
	for _, line := range []string{"Keep Namespace shop", "Keep PersistentVolumeClaim shop/db", "Keep ConfigMap default/theirs",
		"Delete ConfigMap shop/settings", "Delete PersistentVolumeClaim shop/cache"} {
		if !strings.Contains(plan, line) {
			t.Errorf("the plan lacks %q:\n%s", line, plan)
		}
	}
	e.Restart()
	e.change(bare)
	e.wantObjects(true, "Namespace shop", "PersistentVolumeClaim shop/db", "ConfigMap default/theirs")
	e.wantObjects(false, "ConfigMap shop/settings", "PersistentVolumeClaim shop/cache")
	e.AwaitEvent("it may hold data: PersistentVolumeClaim shop/db, Namespace shop")
	e.AwaitEvent("it existed before an add-on listed it: ConfigMap default/theirs")
}
