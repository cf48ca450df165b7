package controllers

import (
	"strings"
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/clitest"
)

// inFourRanges is a spec whose pod range has room for four nodes.
func inFourRanges(workers, more string) string {
	return "{network: {podCIDRs: [10.8.0.0/22]}, controlPlane: {machine: {driver: simulated}}, pools: [{name: w, replicas: " +
		workers + ", machine: {driver: simulated}}], " + more + "}"
}

func TestNoFrontEndOutgrowsThePodRange(t *testing.T) {
	t.Parallel()
	const refusal = "spec.network.podCIDRs[0]: 10.8.0.0/22 has room for 4"
	crowded := document("b", inFourRanges("3", ""))
	if output, code := clitest.Run(t, crowded, "validate", "-f", "-"); code != 2 || !strings.Contains(output, "standard input:2: "+refusal) {
		t.Errorf("validate: exit status %d: %s", code, output)
	}
	e := setUp(t, inFourRanges("1", ""))
	if output, code := e.try(crowded, "apply", "-f", "-"); code != 2 || !strings.Contains(output, "standard input:2: "+refusal) {
		t.Errorf("apply: exit status %d: %s", code, output)
	}
	e.says(2, "scale a w --replicas 3", refusal)
	e.says(2, "scale a control-plane --replicas 3", refusal)

	e.Apply("MachineDeployment", "extra", "{clusterName: a, replicas: 1, selector: {matchLabels: {p: x}}, "+
		"template: {metadata: {labels: {p: x}}, spec: {driver: simulated, roles: [worker]}}}")
	e.says(2, "scale extra --replicas 2", refusal)
	e.says(2, "scale a w --replicas 2", refusal)

	e.Apply("Cluster", "b", inFourRanges("3", ""))
	if e.Await("b", v1.ClusterFailed, refusal); len(e.Names("b-")) > 0 {
		t.Error("a refused spec has got machines")
	}
}

func TestAStricterRuleDoesNotFailARunningCluster(t *testing.T) {
	t.Parallel()
	e := setUp(t, inFourRanges("2", ""))
	// This simulates a spec that an earlier release accepted and applied.
	const alwaysPull = "components: {apiServer: {args: {enable-admission-plugins: AlwaysPullImages}}}"
	e.Stop()
	e.Apply("Cluster", "a", inFourRanges("3", alwaysPull))
	state := e.State("a")
	state.Written = &e.Cluster("a").Spec
	e.Must(store.New(e.API.Kube.CoreV1()).Save(t.Context(), state))
	e.Start()
	e.awaitReplaced("a-w", 3)
	e.says(0, "why a", "may cause failures later", "AlwaysPullImages")

	lost := e.Names("a-w")[0]
	e.Delete("Machine", lost)
	e.awaitReplaced("a-w", 3, lost)
	if output, code := e.try(document("a", inFourRanges("3", alwaysPull+", endpoint: {extraSANs: [api.example.com]}")),
		"apply", "-f", "-", "--yes", "--wait"); code != 0 {
		t.Errorf("an unrelated edit: exit status %d: %s", code, output)
	}
	e.says(2, "scale a w --replicas 4", "needs 6")
}
