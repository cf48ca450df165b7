package controllers

import (
	"fmt"
	"maps"
	"strings"
	"testing"
)

func TestAConfirmationCoversOnlyThePlanThatWasShown(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, "replicas: 3, machine: {driver: simulated}")+"version: v1.33.4\ndeletionPolicy: Orphan")
	size := func(replicas int) func() {
		return func() {
			e.Patch("Cluster", "a", fmt.Sprintf("spec: {pools: [{name: w, replicas: %d, machine: {driver: simulated}}]}", replicas))
			e.awaitReplaced("a-w", replicas)
		}
	}
	patch := func(text string) func() { return func() { e.Patch("Cluster", "a", text) } }
	file := e.file(shop(2, "version: v1.33.4, deletionPolicy: Orphan"))
	for _, c := range []struct {
		args      string
		meanwhile func()
		want      string
	}{
		{"scale a w --replicas 2", size(4), "replicas: 4 -> 2"},
		{"apply -f " + file, size(3), "replicas: 3 -> 2"},
		{"rollout restart a w", size(4), "The plan is now"},
		{"upgrade a --to v1.34.3 --wait=false", size(3), "The plan is now"},
		// The spec is unchanged, and only the machines differ.
		{"scale a w --replicas 2", func() {
			e.Patch("MachineDeployment", "a-w", "spec: {replicas: 4}", "scale")
			e.awaitReplaced("a-w", 4)
		}, "The plan is now"},
		{"rotate-certs a --ca --wait=false", patch("spec: {snapshots: {retention: 3}}"), "has been changed by someone else"},
		{"delete cluster a --wait=false", patch("spec: {deletionPolicy: Delete}"), "Cluster a is destroyed"},
	} {
		var before map[string]string
		output, code := e.answeringAfter(func() {
			c.meanwhile()
			e.Settle()
			e.Stop()
			before = e.written()
		}, "y", strings.Fields(c.args)...)
		if code != 1 || !strings.Contains(output, c.want) || !maps.Equal(before, e.written()) {
			t.Fatalf("slipway %s: exit status %d, want 1 with %q and no change:\n%s", c.args, code, c.want, output)
		}
		e.Start()
	}
	// An edit that does not change the displayed plan is not a conflict.
	if output, code := e.answeringAfter(patch("metadata: {labels: {team: shop}}"), "y", "scale", "a", "w", "--replicas", "2"); code != 0 {
		t.Fatal(output)
	}
	e.awaitReplaced("a-w", 2)
}
