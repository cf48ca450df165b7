package provisioner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/waits"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// annotationFound marks an EtcdSnapshot that describes one which exists, and so asks for none.
const annotationFound = "slipway.dev/found"

func requested(resource *v1.EtcdSnapshot) bool {
	return resource.Annotations[annotationFound] == "" && !resource.Status.Phase.Final()
}

// serveSnapshots takes and deletes those that people ask for, and returns the status of each that it is not done with.
func (s *pass) serveSnapshots(ctx context.Context) map[string]v1.EtcdSnapshotStatus {
	outcomes := map[string]v1.EtcdSnapshotStatus{}
	for _, resource := range s.runtime.EtcdSnapshots.InCluster(s.cluster.Namespace, s.cluster.Name) {
		if !requested(resource) && !policy.Marked(resource, v1.AnnotationDeleteSnapshot) {
			continue
		}
		status := resource.Status
		switch progress, err := s.serveSnapshot(ctx, resource); {
		case errors.Is(err, drivers.ErrInvalidConfig):
			status.Phase, status.Message = v1.OperationFailed, s.secrets.Text(err.Error())
		case err != nil:
			status.Phase, status.Message = cmp.Or(status.Phase, v1.OperationRunning), s.secrets.Text(v1.RetryingAfter+err.Error())
			s.again(recheck)
		case !progress.Done():
			status.Phase, status.Message = cmp.Or(status.Phase, v1.OperationRunning), s.secrets.Text(progress.String())
			s.againFor(progress)
		default:
			continue
		}
		outcomes[resource.Name] = status
	}
	return outcomes
}

func (s *pass) serveSnapshot(ctx context.Context, resource *v1.EtcdSnapshot) (drivers.Progress, error) {
	keeper, ok := drivers.As[drivers.Snapshotter](s.engine)
	switch {
	case s.engine != nil && !ok:
		return drivers.Progress{}, drivers.InvalidConfig(fmt.Errorf("the %s engine takes no snapshots", s.engine.Info().Name))
	case !ok || s.state.Applied == nil:
		return drivers.Wait(recheck, "the cluster to be created"), nil
	case s.state.Busy == v1.OperationRestore && !policy.Marked(resource, v1.AnnotationDeleteSnapshot):
		return drivers.Wait(recheck, "the restore to end"), nil
	}
	request, err := s.request(ctx, s.state.Applied)
	if err != nil {
		return drivers.Progress{}, err
	}
	if !policy.Marked(resource, v1.AnnotationDeleteSnapshot) {
		return keeper.Snapshot(ctx, request, resource.SnapshotName())
	}
	if err := keeper.DeleteSnapshot(ctx, request, resource.SnapshotName()); err != nil {
		return drivers.Progress{}, err
	}
	return drivers.Progress{}, s.runtime.EtcdSnapshots.Delete(ctx, resource, metav1.DeletePropagationBackground)
}

// listSnapshots keeps an EtcdSnapshot for each that the engine has seen, and has the engine make the copies that they lack.
func (s *pass) listSnapshots(ctx context.Context, unfinished map[string]v1.EtcdSnapshotStatus) error {
	resources, seen := s.runtime.EtcdSnapshots, cmp.Or(s.observation, &drivers.Observation{})
	err := s.replicateSnapshots(ctx)
	listed := map[string]bool{}
	for _, resource := range resources.InCluster(s.cluster.Namespace, s.cluster.Name) {
		listed[resource.SnapshotName()] = true
	}
	for name := range seen.Snapshots {
		if !listed[name] {
			err = errors.Join(err, s.addFoundSnapshot(ctx, name))
		}
	}
	for _, resource := range resources.InCluster(s.cluster.Namespace, s.cluster.Name) {
		status, known := unfinished[resource.Name]
		if !known {
			status, known = seen.Snapshots[resource.SnapshotName()]
		}
		switch {
		case known && !equality.Semantic.DeepEqual(status, resource.Status):
			resource = resource.DeepCopy()
			resource.Status = status
			_, writeErr := resources.UpdateStatus(ctx, resource)
			err = errors.Join(err, s.unlessOvertaken(writeErr))
		case !known && seen.AllSnapshots && !requested(resource) && resource.Status.Phase != v1.OperationFailed:
			if lostWithMachine(resource, s.members, seen) {
				s.runtime.Events.Eventf(s.cluster, corev1.EventTypeWarning, "SnapshotLost",
					"the snapshot %s is lost: its last copy was on machine %s, which is gone", resource.SnapshotName(), resource.Status.Machine)
			}
			err = errors.Join(err, resources.Delete(ctx, resource, metav1.DeletePropagationBackground))
		}
	}
	return err
}

// addFoundSnapshot creates the EtcdSnapshot of a snapshot that has none.
func (s *pass) addFoundSnapshot(ctx context.Context, name string) error {
	found := &v1.EtcdSnapshot{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.cluster.Namespace, Name: name, Annotations: map[string]string{annotationFound: "true"}},
		Spec:       v1.EtcdSnapshotSpec{ClusterName: s.cluster.Name},
	}
	other, taken := s.runtime.EtcdSnapshots.Get(s.cluster.Namespace, name)
	if taken && other.Spec.ClusterName == s.cluster.Name && other.SnapshotName() == name {
		// It has just been created, and is listed once it has its label.
		return nil
	}
	if taken {
		found.Name, found.Spec.SnapshotName = snapshot.ResourceName(s.cluster.Name, name), name
	}
	machinegroup.Belong(s.env(), &found.ObjectMeta, s.cluster.Name)
	_, err := s.runtime.EtcdSnapshots.Create(ctx, found)
	return s.unlessOvertaken(unlessNamespaceGoes(err))
}

// lostWithMachine reports whether a snapshot that no longer exists went with its machine, and not by retention or on request.
func lostWithMachine(resource *v1.EtcdSnapshot, members []drivers.Member, seen *drivers.Observation) bool {
	status := resource.Status
	i := slices.IndexFunc(members, func(m drivers.Member) bool { return m.Name == status.Machine })
	switch {
	case status.Machine == "", policy.Marked(resource, v1.AnnotationDeleteSnapshot):
		return false
	case i >= 0:
		return members[i].Lost
	case status.Trigger == snapshot.Scheduled:
		// A machine that leaves hands over only the scheduled snapshots that the others have no equivalent of.
		return !slices.ContainsFunc(slices.Collect(maps.Values(seen.Snapshots)), func(other v1.EtcdSnapshotStatus) bool { return other.Trigger == snapshot.Scheduled })
	default:
		return true
	}
}

// replicateSnapshots adds no wait: a cluster stays Ready while its snapshots are copied.
func (s *pass) replicateSnapshots(ctx context.Context) error {
	replicator, replicates := drivers.As[drivers.SnapshotReplicator](s.engine)
	if !replicates || s.calm == nil || !s.calm.seen.SnapshotCopiesDue {
		return nil
	}
	progress, err := replicator.ReplicateSnapshots(ctx, s.calm.request)
	s.againFor(progress)
	return err
}

// lastSnapshot returns when the newest snapshot was taken. While some place has not answered, that is no earlier than it was.
func lastSnapshot(seen *drivers.Observation, before *metav1.Time) (last *metav1.Time) {
	if !seen.AllSnapshots {
		last = before
	}
	for _, status := range seen.Snapshots {
		if status.TakenAt != nil && (last == nil || last.Before(status.TakenAt)) {
			last = waits.Time(status.TakenAt.Time)
		}
	}
	return last
}

// snapshotToRestore accepts the name of a snapshot's EtcdSnapshot as well as its own.
func (s *pass) snapshotToRestore(name string) string {
	resources := s.runtime.EtcdSnapshots.InCluster(s.cluster.Namespace, s.cluster.Name)
	if slices.ContainsFunc(resources, func(r *v1.EtcdSnapshot) bool { return r.SnapshotName() == name }) {
		return name
	}
	if i := slices.IndexFunc(resources, func(r *v1.EtcdSnapshot) bool { return r.Name == name }); i >= 0 {
		return resources[i].SnapshotName()
	}
	return name
}

// unlessOvertaken drops the error of a write that another got ahead of, and has it tried again.
func (s *pass) unlessOvertaken(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) {
		s.again(time.Second)
		return nil
	}
	return err
}
