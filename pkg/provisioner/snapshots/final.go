package snapshots

import (
	"context"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/controllers/policy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// noFinalSnapshot records that the last snapshot has been given up. No snapshot can have this name.
const noFinalSnapshot = "(none)"

// TakeFinal puts a last snapshot of a Cluster that is being deleted into the bucket of its applied spec. It is done when the outcome has no wait.
// Machines that are deleted along with the Cluster keep their instances meanwhile, because their leave hooks have not been removed.
func TakeFinal(ctx context.Context, s *scope.Scope) (out scope.Outcome, err error) {
	cluster, running := s.Cluster, s.State.Running()
	if running == nil || running.Config.Snapshots.S3 == nil || s.State.FinalSnapshot != "" {
		return out, nil
	}
	finish := func(name string) (scope.Outcome, error) {
		s.State.FinalSnapshot = name
		return scope.Outcome{}, scope.IgnoreTerminatingNamespace(s.SaveState(ctx))
	}
	// The name is the same in every reconcile, so a restart takes no second snapshot.
	name := cluster.Name + "-final-" + cluster.DeletionTimestamp.UTC().Format(snapshot.TimeFormat)
	client := engine.Client{Scope: s, Members: engine.Members(s, &cluster.Spec)}
	var progress drivers.Progress
	if client.Engine, err = s.Drivers.Engine(running.Config.Driver); err == nil {
		progress, err = takeFinal(ctx, client, *running, name)
	}
	if err == nil && progress.Done() {
		s.Event("SnapshotTaken", fmt.Sprintf("the last snapshot, %s, is in the bucket %s", name, running.Config.Snapshots.S3.Bucket))
		return finish(name)
	}

	cause, impossible := progress.String(), err == nil && etcdIsGone(client)
	if impossible {
		cause = "no etcd machine is left"
	} else if err != nil {
		cause = err.Error()
	}
	if impossible || policy.Marked(cluster, v1.AnnotationAbandon) || policy.Marked(cluster, v1.AnnotationDiscardData) {
		s.Warn("SnapshotSkipped", s.Redactor.Text("the cluster is deleted without a last snapshot: "+cause))
		return finish(noFinalSnapshot)
	}
	const what = "a last snapshot in its bucket: %s; `slipway delete cluster %s --discard-data -n %s` deletes it without one"
	out.Wait("FinalSnapshot", fmt.Sprintf(what, cause, cluster.Name, cluster.Namespace))
	if err != nil {
		out.Requeue(scope.Recheck)
	} else {
		out.RequeueForProgress(progress)
	}
	return out, nil
}

// etcdIsGone reports whether an engine that keeps its data on etcd machines has none left.
func etcdIsGone(c engine.Client) bool {
	info := c.Engine.Info()
	needsEtcd := info.Machines == drivers.MachinesRequired && slices.Contains(info.EffectiveRoles(), v1.RoleEtcd)
	return needsEtcd && !slices.ContainsFunc(c.Members, func(m drivers.Member) bool { return m.HasRole(v1.RoleEtcd) && !m.Lost })
}

func takeFinal(ctx context.Context, c engine.Client, spec store.Spec, name string) (drivers.Progress, error) {
	snapshotter, ok := drivers.As[drivers.Snapshotter](c.Engine)
	if !ok {
		return drivers.Progress{}, fmt.Errorf("the %s engine takes no snapshots", spec.Config.Driver)
	}
	// A corrected credential is used. If its Secret was deleted with the namespace, the applied spec still has it.
	if corrected, err := effective.WithBucketCredential(ctx, c.Scope, spec.Config.Snapshots); err == nil {
		spec.Config.Snapshots = corrected
		c.Scope.RedactSpec(&spec)
	}
	request, err := c.Request(ctx, &spec)
	if err != nil {
		return drivers.Progress{}, err
	}
	return snapshotter.Snapshot(ctx, request, name)
}
