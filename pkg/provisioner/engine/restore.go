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

// restoreSpec returns the spec that a restore runs with: the running one, with those fields of the desired spec that the restore may need.
// A cluster that is down cannot first apply them in the usual way. applied is set if the nodes change, and must replace the applied spec.
func (g Goal) restoreSpec(restore *v1.Operation) (spec, applied *store.Spec) {
	next, desired := *g.State.Running(), g.Desired
	if g.editedSinceFailure(restore) {
		// The applied node settings may not suit the snapshot's version.
		next.Config.Components = desired.Config.Components
		next.Config.Files = desired.Config.Files
		next.Config.Groups = desired.Config.Groups
		next.FormerGroups = desired.FormerGroups
		next.Hash = scope.Digest(g.State.Salt, next.Hash+desired.Hash)
		applied = new(next)
	}
	// The bucket, its key and the route to it are used even if the desired spec is held or has failed, and never count as applied.
	next.Config.Proxy = desired.Config.Proxy
	next.Config.TrustedCAs = desired.Config.TrustedCAs
	next.Config.Snapshots = desired.Config.Snapshots
	return &next, applied
}

// editedSinceFailure reports whether a restore that has begun is failing, and a usable spec has arrived since its last try.
func (g Goal) editedSinceFailure(restore *v1.Operation) bool {
	failure, edited := g.State.OperationFailure, g.usable()
	if failure == nil || edited == nil || g.State.Applied == nil || g.State.Busy != v1.OperationRestore {
		return false
	}
	sameRestore := strings.HasPrefix(failure.Hash, attemptKey(restore, nil))
	return sameRestore && failure.Hash != attemptKey(restore, edited)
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
