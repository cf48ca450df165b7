package controllers

import (
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/testenv"
)

func TestAClusterFromGitIsNotPrunedUnlessItsManifestSaysSo(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, nil)
	const flux, argo = "kustomize.toolkit.fluxcd.io/prune", "argocd.argoproj.io/sync-options"
	for name, c := range map[string]struct{ metadata, annotation, want string }{
		"flux":     {"labels: {kustomize.toolkit.fluxcd.io/name: fleet}", flux, "disabled"},
		"opted-in": {"labels: {kustomize.toolkit.fluxcd.io/name: fleet}, annotations: {" + flux + ": enabled}", flux, "enabled"},
		"argo":     {"annotations: {argocd.argoproj.io/tracking-id: fleet}", argo, "Prune=false,Delete=false"},
		"by-hand":  {"labels: {team: shop}", flux, ""},
	} {
		e.Apply("Cluster", name, "{engine: {driver: simulated}}")
		e.Patch("Cluster", name, "metadata: {"+c.metadata+"}")
		e.Await(name, v1.ClusterReady, "")
		e.Settle()
		if got := e.Cluster(name).Annotations[c.annotation]; got != c.want {
			t.Errorf("%s has %s: %q, want %q", name, c.annotation, got, c.want)
		}
	}
}
