package engine

import (
	"slices"
	"strings"

	"slipway.dev/slipway/internal/controllers/addons"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// RestoreRequested reports whether the cluster has an unfinished restore.
func RestoreRequested(s *scope.Scope) bool { return newestRestore(openOperations(s)) != nil }

// newestRestore returns the one that runs, so that a restore which is stuck can be overruled.
func newestRestore(open []*v1.Operation) *v1.Operation {
	for _, o := range slices.Backward(open) {
		if o.Spec.Type == v1.OperationRestore {
			return o
		}
	}
	return nil
}

// snapshotName accepts the name of a snapshot's EtcdSnapshot as well as the snapshot's own.
func snapshotName(resources []*v1.EtcdSnapshot, name string) string {
	if slices.ContainsFunc(resources, func(r *v1.EtcdSnapshot) bool { return r.SnapshotName() == name }) {
		return name
	}
	if i := slices.IndexFunc(resources, func(r *v1.EtcdSnapshot) bool { return r.Name == name }); i >= 0 {
		return resources[i].SnapshotName()
	}
	return name
}

// correctFailedRestore gives a failing restore the node settings of a spec that was edited after it failed.
// The applied settings may not suit the snapshot's version, and no spec is applied in the usual way before the restore ends.
func correctFailedRestore(state *store.State, restore *v1.Operation, edited *store.Spec) {
	failure := state.OperationFailure
	if failure == nil || edited == nil || state.Applied == nil || state.Busy != v1.OperationRestore {
		return
	}
	sameRestore := strings.HasPrefix(failure.Hash, attemptKey(restore, nil))
	if !sameRestore || failure.Hash == attemptKey(restore, edited) {
		return
	}
	corrected := *state.Applied
	corrected.Config.Components = edited.Config.Components
	corrected.Config.Files = edited.Config.Files
	corrected.Config.Groups = edited.Config.Groups
	corrected.FormerGroups = edited.FormerGroups
	corrected.Hash = scope.Digest(state.Salt, corrected.Hash+edited.Hash)
	state.Applied = &corrected
	state.OperationFailure = nil
}

// recordRestore records that every node runs the snapshot's version. The spec gets another hash, so that it is applied once more.
func (c *caller) recordRestore(version string) {
	s, state := c.scope, c.scope.State
	applied := *state.Running()
	applied.Hash = scope.Digest(state.Salt, applied.Hash)
	applied.Target = ""
	applied.Config.Version = version
	state.Applied = &applied
	state.Attempt = nil
	addons.Invalidate(&state.State)
	state.VersionHold = effective.NewVersionHold(s.Cluster, version, s.Now)
	if desired := c.goal.Desired; desired != nil && desired.Config.Version != version {
		// The failure is that of the upgrade, which the restore has undone.
		state.Failure = nil
	}
	s.Event(v1.ReasonRestored, "the cluster runs on the snapshot's data, with "+version)
	c.out.Wait("Engine", "its spec to be applied to what was restored")
	c.out.Requeue(0)
}
