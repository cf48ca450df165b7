package prune

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/workload"
)

// HasVolumes reports whether any of a release's objects is a PersistentVolumeClaim or has templates for some.
func HasVolumes(objects []*unstructured.Unstructured) bool {
	return slices.ContainsFunc(objects, func(object *unstructured.Unstructured) bool {
		_, hasTemplates, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "volumeClaimTemplates")
		return hasTemplates || object.GetKind() == "PersistentVolumeClaim"
	})
}

// besideVolumes says why an object stays when a release that has volumes is uninstalled, or returns "".
// The volumes stay, and may be of no use without a password or a key that the chart has generated.
func besideVolumes(object *unstructured.Unstructured) string {
	if ByManifest(object) == "" && !optsIn(object) && kindOf(workload.RefOf(object)) == secretKind {
		return "it may hold the key to a volume of its release"
	}
	return ByManifest(object)
}

// Rule returns what says why an object that leaves a release stays, judging by the release's manifest.
func Rule(release []*unstructured.Unstructured, uninstalled bool) func(*unstructured.Unstructured) string {
	if uninstalled && HasVolumes(release) {
		return besideVolumes
	}
	return ByManifest
}
