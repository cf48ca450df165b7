package provisioner

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// tools lists, for each, the labels or annotations that it puts on what it applies, and the annotation that
// it reads from the live object before it prunes that.
var tools = []struct {
	marks             []string
	annotation, value string
}{
	{[]string{"kustomize.toolkit.fluxcd.io/name"}, "kustomize.toolkit.fluxcd.io/prune", "disabled"},
	{[]string{"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"}, "argocd.argoproj.io/sync-options", "Prune=false,Delete=false"},
}

// disableGitOpsPruning annotates an object that one of the tools has applied, unless its manifest says how it is to be pruned.
func disableGitOpsPruning(object *metav1.ObjectMeta) {
	has := func(key string) bool { return metav1.HasLabel(*object, key) || metav1.HasAnnotation(*object, key) }
	for _, tool := range tools {
		if slices.ContainsFunc(tool.marks, has) && !has(tool.annotation) {
			metav1.SetMetaDataAnnotation(object, tool.annotation, tool.value)
		}
	}
}
