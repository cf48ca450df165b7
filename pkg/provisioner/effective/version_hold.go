package effective

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// NewVersionHold returns the hold that follows a restore, or nil if the spec names the restored version or none.
// The server may not edit the spec, and without the hold it would repeat the upgrade that the restore has undone.
func NewVersionHold(cluster *v1.Cluster, restored string, now time.Time) *v1.VersionHold {
	asked, err := release.NormalizeVersion(cluster.Spec.Version)
	if err != nil || asked == restored {
		return nil
	}
	return &v1.VersionHold{ID: scope.Digest(nil, now), Version: restored, SpecVersion: asked, Since: metav1.NewTime(now.Truncate(time.Second))}
}

// currentVersionHold returns the stored hold, unless somebody has lifted it or asked for another version since the restore.
func currentVersionHold(state *store.State, cluster *v1.Cluster, now time.Time) *v1.VersionHold {
	hold := state.VersionHold
	if hasRestoreMark(state) {
		hold = NewVersionHold(cluster, state.Applied.Config.Version, now)
	}
	asked, _ := release.NormalizeVersion(cluster.Spec.Version)
	if hold == nil || asked != hold.SpecVersion || cluster.Annotations[v1.AnnotationResumeUpgrade] == hold.ID {
		return nil
	}
	return hold
}

// hasRestoreMark reports whether an earlier release has marked the end of a restore, which it did in place of a hold.
func hasRestoreMark(state *store.State) bool {
	failedByRestore := state.Failure != nil && state.Failure.Reason == v1.ReasonRestored
	return state.Applied != nil && (state.Restored || failedByRestore)
}

// RecordVersionHold puts the spec's hold into the state, or takes out one that has been lifted.
func (s Spec) RecordVersionHold(state *store.State) {
	if !s.versionResolved {
		return
	}
	if hasRestoreMark(state) {
		state.Restored = false
		state.Failure = nil
	}
	state.VersionHold = s.versionHold
}

// VersionHoldWarning explains why the cluster does not run spec.version.
func VersionHoldWarning(hold *v1.VersionHold, cluster *v1.Cluster) v1.Wait {
	wait := v1.Wait{
		Reason:  "VersionHeld",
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
