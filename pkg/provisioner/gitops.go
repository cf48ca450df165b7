package provisioner

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// gitOpsTools lists, for Flux and Argo CD, the labels or annotations that the tool puts on the objects which it applies,
// and the annotation that keeps it from pruning one.
var gitOpsTools = []struct {
	marks             []string
	annotation, value string
}{
	{[]string{"kustomize.toolkit.fluxcd.io/name"}, "kustomize.toolkit.fluxcd.io/prune", "disabled"},
	{[]string{"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"}, "argocd.argoproj.io/sync-options", "Prune=false,Delete=false"},
}

// disableGitOpsPruning annotates an object that one of the tools has applied, unless its manifest says how it is to be pruned.
func disableGitOpsPruning(object *metav1.ObjectMeta) {
	has := func(key string) bool { return metav1.HasLabel(*object, key) || metav1.HasAnnotation(*object, key) }
	for _, tool := range gitOpsTools {
		if slices.ContainsFunc(tool.marks, has) && !has(tool.annotation) {
			metav1.SetMetaDataAnnotation(object, tool.annotation, tool.value)
		}
	}
}
