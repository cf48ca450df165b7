package controllers

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/await"
)

const beforeUpgrade, afterUpgrade = "v1.33.4", "v1.34.3"

// upgradedByGitOps returns a cluster whose spec.version was raised by another field manager after the snapshot "old".
func upgradedByGitOps(t *testing.T) *env {
	e := setUp(t, at(beforeUpgrade, 1, loneWorker))
	e.says(0, "snapshot create a old")
	e.change(at(afterUpgrade, 1, loneWorker))
	return e
}

func (e *env) wantHeldVersion() *v1.Cluster {
	e.T.Helper()
	await.Nil(e.T, e.holdsVersion)
	e.Settle()
	e.Must(e.holdsVersion())
	e.wantVersion(beforeUpgrade)
	return e.Cluster("a")
}

func (e *env) holdsVersion() error {
	c := e.Cluster("a")
	needsAttention := conditions.True(c.Status.Conditions, v1.ConditionNeedsAttention)
	if c.Status.Phase != v1.ClusterReady || c.Status.Version != beforeUpgrade || c.Status.VersionHold == nil || c.Spec.Version != afterUpgrade || needsAttention {
		return fmt.Errorf("spec.version is %s, and the cluster is %s on %s: %+v", c.Spec.Version, c.Status.Phase, c.Status.Version, c.Status.Waits)
	}
	return nil
}

func TestARestoredClusterStaysOnItsSnapshotsVersionUntilSomeoneAsks(t *testing.T) {
	t.Parallel()
	e := upgradedByGitOps(t)
	generation := e.Cluster("a").Generation
	e.says(1, "snapshot restore --yes a missing", "nothing was stopped")
	if c := e.Await("a", v1.ClusterReady, ""); c.Generation != generation || c.Status.VersionHold != nil {
		t.Fatalf("a refused restore has changed the cluster: %+v", c)
	}

	e.Apply("Operation", "by-kubectl", "{clusterName: a, type: Restore, snapshot: old}")
	e.wantHeldVersion()
	e.says(0, "retry a --wait")
	e.Restart()
	e.change(at(afterUpgrade, 1, twoWorkers))
	held := e.wantHeldVersion()

	i := slices.IndexFunc(held.Status.Waits, func(w v1.Wait) bool { return w.Reason == "VersionHeld" })
	if i < 0 {
		t.Fatalf("no wait explains the version: %+v", held.Status.Waits)
	}
	command := strings.TrimPrefix(held.Status.Waits[i].Command, "slipway ")
	e.says(0, command, "becomes "+afterUpgrade, "runs "+afterUpgrade)
	e.wantVersion(afterUpgrade)

	// The annotation that has ended the first hold is still there.
	e.says(0, "snapshot restore --yes a old --wait=false")
	e.wantHeldVersion()
	e.change(at(beforeUpgrade, 1, twoWorkers))
	e.change(at(afterUpgrade, 1, twoWorkers))
	e.wantVersion(afterUpgrade)
}

func TestARestoreLeavesAVersionThatAnotherToolManages(t *testing.T) {
	t.Parallel()
	e := upgradedByGitOps(t)
	e.says(0, "snapshot restore --yes a old", "stays on "+beforeUpgrade, "test manages it")
	e.wantHeldVersion()

	// The release stored a failure where there is now a hold.
	e.Stop()
	state := e.State("a")
	state.VersionHold, state.Failure = nil, &store.Failure{Hash: "of the upgrade", Reason: v1.ReasonRestored, Attempts: 1}
	e.Must(store.New(e.API.Kube.CoreV1()).Save(t.Context(), state))
	e.Start()
	e.wantHeldVersion()

	// The data from before the restore is of a newer version than this spec.
	e.change(at(beforeUpgrade, 1, loneWorker))
	newer := regexp.MustCompile(`a-before-restore-\S+`).FindString(e.says(0, "get snapshots"))
	e.says(0, "snapshot restore --yes a "+newer, "stays on "+afterUpgrade)
	e.says(0, "why a", "slipway upgrade a --to "+afterUpgrade)
}
