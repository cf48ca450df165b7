package provisioner

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

// reasonVersionHeld is the wait of a cluster that stays on the version of a restored snapshot.
const reasonVersionHeld = "VersionHeld"

// newVersionHold returns the hold that follows a restore, or nil if the spec names the restored version or none.
// The server may not edit the spec, and without the hold it would repeat the upgrade that the restore has undone.
func newVersionHold(cluster *v1.Cluster, restored string, now time.Time) *v1.VersionHold {
	asked, err := release.NormalizeVersion(cluster.Spec.Version)
	if err != nil || asked == restored {
		return nil
	}
	return &v1.VersionHold{ID: digest(nil, now), Version: restored, SpecVersion: asked, Since: metav1.NewTime(now.Truncate(time.Second))}
}

// holdLasts reports whether nobody has asked for another version since the restore.
func holdLasts(hold *v1.VersionHold, cluster *v1.Cluster) bool {
	asked, _ := release.NormalizeVersion(cluster.Spec.Version)
	return asked == hold.SpecVersion && cluster.Annotations[v1.AnnotationResumeUpgrade] != hold.ID
}

// updateVersionHold ends a hold that a person has lifted. It also turns the failure that earlier releases stored after a restore into a hold.
func updateVersionHold(state *store.State, cluster *v1.Cluster, now time.Time) {
	failedByRestore := state.Failure != nil && state.Failure.Reason == v1.ReasonRestored
	if state.Applied != nil && (state.Restored || failedByRestore) {
		state.VersionHold = newVersionHold(cluster, state.Applied.Config.Version, now)
		state.Restored, state.Failure = false, nil
	}
	if state.VersionHold != nil && !holdLasts(state.VersionHold, cluster) {
		state.VersionHold = nil
	}
}

// versionToRun returns the version that the spec asks for, unless the cluster is held on that of a restored snapshot.
func versionToRun(state *store.State, cluster *v1.Cluster, asked string, now time.Time) string {
	updateVersionHold(state, cluster, now)
	if state.VersionHold != nil {
		return state.VersionHold.Version
	}
	return asked
}

// versionHoldWait explains why the cluster does not run spec.version.
func versionHoldWait(hold *v1.VersionHold, cluster *v1.Cluster) v1.Wait {
	wait := v1.Wait{
		Reason:  reasonVersionHeld,
		Message: fmt.Sprintf("the cluster stays on %s, the version of the restored snapshot, although spec.version is %s", hold.Version, hold.SpecVersion),
		Since:   waits.Time(hold.Since.Time),
		Remedy:  fmt.Sprintf("To keep this version, set spec.version to %s. To upgrade again, run the command.", hold.Version),
		Command: remedy.Command(cluster.Namespace, "upgrade", cluster.Name, "--to", hold.SpecVersion),
	}
	if version.MustParseSemantic(hold.SpecVersion).LessThan(version.MustParseSemantic(hold.Version)) {
		wait.Remedy = fmt.Sprintf("Kubernetes has no downgrade, so set spec.version to %s.", hold.Version)
		wait.Command = remedy.Command(cluster.Namespace, "upgrade", cluster.Name, "--to", hold.Version)
	}
	return wait
}
