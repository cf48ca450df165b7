package provisioner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/fleet"
	"slipway.dev/slipway/internal/fate"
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
		if !requested(resource) && !fate.Marked(resource, v1.AnnotationDeleteSnapshot) {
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
	case s.state.Busy == v1.OperationRestore:
		return drivers.Wait(recheck, "the restore to end"), nil
	}
	request, err := s.request(ctx, s.state.Applied)
	if err != nil {
		return drivers.Progress{}, err
	}
	if !fate.Marked(resource, v1.AnnotationDeleteSnapshot) {
		return keeper.Snapshot(ctx, request, resource.Name)
	}
	if err := keeper.DeleteSnapshot(ctx, request, resource.Name); err != nil {
		return drivers.Progress{}, err
	}
	return drivers.Progress{}, s.runtime.EtcdSnapshots.Delete(ctx, resource, metav1.DeletePropagationBackground)
}

// listSnapshots keeps an EtcdSnapshot for each that the engine has seen.
func (s *pass) listSnapshots(ctx context.Context, unfinished map[string]v1.EtcdSnapshotStatus) (err error) {
	resources, seen := s.runtime.EtcdSnapshots, cmp.Or(s.observation, &drivers.Observation{})
	for name := range seen.Snapshots {
		if _, exists := resources.Get(s.cluster.Namespace, name); !exists {
			found := &v1.EtcdSnapshot{
				ObjectMeta: metav1.ObjectMeta{Namespace: s.cluster.Namespace, Name: name, Annotations: map[string]string{annotationFound: "true"}},
				Spec:       v1.EtcdSnapshotSpec{ClusterName: s.cluster.Name},
			}
			fleet.Belong(s.env(), &found.ObjectMeta, s.cluster.Name)
			_, createErr := resources.Create(ctx, found)
			err = errors.Join(err, s.unlessOvertaken(unlessNamespaceGoes(createErr)))
		}
	}
	for _, resource := range resources.InCluster(s.cluster.Namespace, s.cluster.Name) {
		status, known := unfinished[resource.Name]
		if !known {
			status, known = seen.Snapshots[resource.Name]
		}
		switch {
		case known && !equality.Semantic.DeepEqual(status, resource.Status):
			resource = resource.DeepCopy()
			resource.Status = status
			_, writeErr := resources.UpdateStatus(ctx, resource)
			err = errors.Join(err, s.unlessOvertaken(writeErr))
		case !known && seen.AllSnapshots && !requested(resource) && resource.Status.Phase != v1.OperationFailed:
			err = errors.Join(err, resources.Delete(ctx, resource, metav1.DeletePropagationBackground))
		}
	}
	return err
}

// unlessOvertaken drops the error of a write that another got ahead of, and has it tried again.
func (s *pass) unlessOvertaken(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) {
		s.again(time.Second)
		return nil
	}
	return err
}
