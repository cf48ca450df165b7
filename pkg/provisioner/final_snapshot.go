package provisioner

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/controllers/policy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// takeFinalSnapshot puts a last snapshot into the bucket of the applied spec. Machines that are deleted
// along with the Cluster keep their instances meanwhile, because removeMachines has not released their leave hooks.
func (s *pass) takeFinalSnapshot(ctx context.Context) (done bool, err error) {
	applied := s.running()
	if applied == nil || applied.Config.Snapshots.S3 == nil || s.state.FinalSnapshot != "" {
		return true, nil
	}
	// The name is the same in every reconcile, so a restart takes no second one.
	name := s.cluster.Name + "-final-" + s.cluster.DeletionTimestamp.UTC().Format(snapshot.TimeFormat)
	progress, err := s.snapshotForDeletion(ctx, name)
	if err == nil && progress.Done() {
		s.state.FinalSnapshot = name
		s.runtime.Events.Eventf(s.cluster, corev1.EventTypeNormal, "SnapshotTaken", "the last snapshot, %s, is in the bucket %s", name, applied.Config.Snapshots.S3.Bucket)
		return true, unlessNamespaceGoes(s.save(ctx))
	}
	cause := progress.String()
	if err != nil {
		cause = err.Error()
	}
	etcdIsGone := err == nil && s.engine.Info().Machines == drivers.MachinesRequired &&
		!slices.ContainsFunc(s.members, func(m drivers.Member) bool { return m.HasRole(v1.RoleEtcd) && !m.Lost })
	if etcdIsGone {
		cause = "no etcd machine is left"
	}
	if etcdIsGone || policy.Marked(s.cluster, v1.AnnotationAbandon) || policy.Marked(s.cluster, v1.AnnotationDiscardData) {
		s.runtime.Events.Event(s.cluster, corev1.EventTypeWarning, "SnapshotSkipped", s.secrets.Text("the cluster is deleted without a last snapshot: "+cause))
		s.state.FinalSnapshot = noFinalSnapshot
		return true, unlessNamespaceGoes(s.save(ctx))
	}
	s.wait("FinalSnapshot", fmt.Sprintf("a last snapshot in its bucket: %s; `slipway delete cluster %s --discard-data -n %s` deletes it without one", cause, s.cluster.Name, s.cluster.Namespace))
	if err != nil {
		s.again(recheck)
	} else {
		s.againFor(progress)
	}
	return false, nil
}

// noFinalSnapshot records that the last snapshot has been given up. No snapshot can have this name.
const noFinalSnapshot = "(none)"

func (s *pass) snapshotForDeletion(ctx context.Context, name string) (progress drivers.Progress, err error) {
	spec := *s.running()
	if s.engine, err = s.drivers.Engine(spec.Config.Driver); err != nil {
		return progress, err
	}
	keeper, ok := drivers.As[drivers.Snapshotter](s.engine)
	if !ok {
		return progress, fmt.Errorf("the %s engine takes no snapshots", spec.Config.Driver)
	}
	// A corrected credential is used. One whose Secret has gone with the namespace is still in the applied spec.
	if corrected, err := s.withBucketCredential(ctx, spec.Config.Snapshots); err == nil {
		spec.Config.Snapshots = corrected
		s.hide(&spec)
	}
	s.gatherMembers()
	request, err := s.request(ctx, &spec)
	if err != nil {
		return progress, err
	}
	return keeper.Snapshot(ctx, request, name)
}
