// Package snapshots serves a cluster's EtcdSnapshot resources, takes its last snapshot, and looks after the keys that encrypt its snapshots.
package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// annotationFound marks an EtcdSnapshot that describes an existing snapshot, and so asks for none.
const annotationFound = "slipway.dev/found"

func requested(resource *v1.EtcdSnapshot) bool {
	return resource.Annotations[annotationFound] == "" && !resource.Status.Phase.Final()
}

// Unfinished holds, by the name of their EtcdSnapshot, the status of the requests that are under way or have failed.
type Unfinished map[string]v1.EtcdSnapshotStatus

// Serve takes and deletes the snapshots that people ask for.
func Serve(ctx context.Context, c engine.Client) (unfinished Unfinished, out scope.Outcome) {
	s := c.Scope
	unfinished = Unfinished{}
	for _, resource := range s.Runtime.EtcdSnapshots.InCluster(s.Cluster.Namespace, s.Cluster.Name) {
		if !requested(resource) && !policy.Marked(resource, v1.AnnotationDeleteSnapshot) {
			continue
		}
		phase, message := cmp.Or(resource.Status.Phase, v1.OperationRunning), ""
		switch progress, err := serve(ctx, c, resource); {
		case errors.Is(err, drivers.ErrInvalidConfig):
			phase, message = v1.OperationFailed, err.Error()
		case err != nil:
			message = v1.RetryingAfter + err.Error()
			out.Requeue(scope.Recheck)
		case !progress.Done():
			message = progress.String()
			out.RequeueForProgress(progress)
		default:
			continue
		}
		status := resource.Status
		status.Phase, status.Message = phase, s.Redactor.Text(message)
		unfinished[resource.Name] = status
	}
	return unfinished, out
}

func serve(ctx context.Context, c engine.Client, resource *v1.EtcdSnapshot) (drivers.Progress, error) {
	state, deleting := c.Scope.State, policy.Marked(resource, v1.AnnotationDeleteSnapshot)
	snapshotter, ok := drivers.As[drivers.Snapshotter](c.Engine)
	switch {
	case c.Engine != nil && !ok:
		return drivers.Progress{}, drivers.InvalidConfig(fmt.Errorf("the %s engine takes no snapshots", c.Engine.Info().Name))
	case !ok || state.Applied == nil:
		return drivers.Wait(scope.Recheck, "the cluster to be created"), nil
	case state.Busy == v1.OperationRestore && !deleting:
		return drivers.Wait(scope.Recheck, "the restore to end"), nil
	}
	request, err := c.Request(ctx, state.Applied)
	if err != nil {
		return drivers.Progress{}, err
	}
	if !deleting {
		return snapshotter.Snapshot(ctx, request, resource.SnapshotName())
	}
	if err := snapshotter.DeleteSnapshot(ctx, request, resource.SnapshotName()); err != nil {
		return drivers.Progress{}, err
	}
	return drivers.Progress{}, c.Scope.Runtime.EtcdSnapshots.Delete(ctx, resource, metav1.DeletePropagationBackground)
}

// Replicate has the engine make the copies that snapshots lack. It adds no wait, since a cluster stays Ready meanwhile. The poll may be nil.
func Replicate(ctx context.Context, poll *engine.Poll) (out scope.Outcome, err error) {
	if poll == nil || !poll.Seen.SnapshotCopiesDue {
		return out, nil
	}
	replicator, ok := drivers.As[drivers.SnapshotReplicator](poll.Engine)
	if !ok {
		return out, nil
	}
	progress, err := replicator.ReplicateSnapshots(ctx, poll.Request)
	out.RequeueForProgress(progress)
	return out, err
}

// List keeps an EtcdSnapshot for each snapshot that the engine has seen. The observation may be nil.
func List(ctx context.Context, c engine.Client, seen *drivers.Observation, unfinished Unfinished) (out scope.Outcome, err error) {
	s, resources := c.Scope, c.Scope.Runtime.EtcdSnapshots
	seen = cmp.Or(seen, &drivers.Observation{})
	listed := map[string]bool{}
	for _, resource := range resources.InCluster(s.Cluster.Namespace, s.Cluster.Name) {
		listed[resource.SnapshotName()] = true
	}
	for name := range seen.Snapshots {
		if !listed[name] {
			err = errors.Join(err, out.RequeueOnConflict(addFound(ctx, s, name)))
		}
	}
	for _, resource := range resources.InCluster(s.Cluster.Namespace, s.Cluster.Name) {
		status, known := unfinished[resource.Name]
		if !known {
			status, known = seen.Snapshots[resource.SnapshotName()]
		}
		switch {
		case known && !equality.Semantic.DeepEqual(status, resource.Status):
			resource = resource.DeepCopy()
			resource.Status = status
			_, writeErr := resources.UpdateStatus(ctx, resource)
			err = errors.Join(err, out.RequeueOnConflict(writeErr))
		case !known && seen.AllSnapshots && !requested(resource) && resource.Status.Phase != v1.OperationFailed:
			if lostWithMachine(resource, c.Members, seen) {
				const message = "the snapshot %s is lost: its last copy was on machine %s, which is gone"
				s.Warn("SnapshotLost", fmt.Sprintf(message, resource.SnapshotName(), resource.Status.Machine))
			}
			err = errors.Join(err, resources.Delete(ctx, resource, metav1.DeletePropagationBackground))
		}
	}
	return out, err
}

// addFound creates the EtcdSnapshot of a snapshot that has none.
func addFound(ctx context.Context, s *scope.Scope, name string) error {
	cluster := s.Cluster
	found := &v1.EtcdSnapshot{
		ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: name, Annotations: map[string]string{annotationFound: "true"}},
		Spec:       v1.EtcdSnapshotSpec{ClusterName: cluster.Name},
	}
	other, taken := s.Runtime.EtcdSnapshots.Get(cluster.Namespace, name)
	if taken && other.Spec.ClusterName == cluster.Name && other.SnapshotName() == name {
		// It has just been created, and is listed once it has its label.
		return nil
	}
	if taken {
		found.Name = snapshot.ResourceName(cluster.Name, name)
		found.Spec.SnapshotName = name
	}
	machinegroup.Belong(s.Env(), &found.ObjectMeta, cluster.Name)
	_, err := s.Runtime.EtcdSnapshots.Create(ctx, found)
	return scope.IgnoreTerminatingNamespace(err)
}

// lostWithMachine reports whether a snapshot that no longer exists was lost with its machine, and not deleted by retention or on request.
func lostWithMachine(resource *v1.EtcdSnapshot, members []drivers.Member, seen *drivers.Observation) bool {
	scheduled := func(status v1.EtcdSnapshotStatus) bool { return status.Trigger == snapshot.Scheduled }
	i := slices.IndexFunc(members, func(m drivers.Member) bool { return m.Name == resource.Status.Machine })
	switch {
	case resource.Status.Machine == "", policy.Marked(resource, v1.AnnotationDeleteSnapshot):
		return false
	case i >= 0:
		return members[i].Lost
	case scheduled(resource.Status):
		// A machine that leaves hands over only the scheduled snapshots that the others have no equivalent of.
		return !slices.ContainsFunc(slices.Collect(maps.Values(seen.Snapshots)), scheduled)
	default:
		return true
	}
}
