package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Snapshots takes, finds and deletes etcd snapshots.
type Snapshots struct{ writer }

// Take asks for a snapshot. With no name, it is named for the cluster and the time.
func (s Snapshots) Take(ctx context.Context, cluster *v1.Cluster, name string) (*v1.EtcdSnapshot, error) {
	name = cmp.Or(name, snapshot.NewName(cluster.Name, time.Now()))
	if err := snapshot.CheckName(name); err != nil {
		return nil, Invalid("name", err.Error())
	}
	if err := refusePaused(cluster); err != nil {
		return nil, err
	}
	// Taking a snapshot needs only the permission to create one.
	own, listErr := s.List(ctx, cluster)
	if listErr != nil && !apierrors.IsForbidden(listErr) {
		return nil, listErr
	}
	if slices.ContainsFunc(own, func(other v1.EtcdSnapshot) bool { return other.SnapshotName() == name }) {
		return nil, apierrors.NewAlreadyExists(v1.GroupVersion.WithResource("etcdsnapshots").GroupResource(), name)
	}
	resources, options := s.caller.EtcdSnapshots(cluster.Namespace), metav1.CreateOptions{FieldManager: s.manager}
	request := &v1.EtcdSnapshot{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.EtcdSnapshotSpec{ClusterName: cluster.Name}}
	created, err := resources.Create(ctx, request, options)
	if !apierrors.IsAlreadyExists(err) || listErr != nil {
		return created, err
	}
	// Another cluster of the namespace has a snapshot of that name.
	request.Name, request.Spec.SnapshotName = snapshot.ResourceName(cluster.Name, name), name
	return resources.Create(ctx, request, options)
}

// List lists a cluster's snapshots, oldest first.
func (s Snapshots) List(ctx context.Context, cluster *v1.Cluster) ([]v1.EtcdSnapshot, error) {
	list, err := s.caller.EtcdSnapshots(cluster.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return OldestFirst(slices.DeleteFunc(list.Items, func(other v1.EtcdSnapshot) bool { return other.Spec.ClusterName != cluster.Name })), nil
}

// OldestFirst sorts snapshots.
func OldestFirst(all []v1.EtcdSnapshot) []v1.EtcdSnapshot {
	slices.SortStableFunc(all, func(a, b v1.EtcdSnapshot) int {
		return cmp.Or(a.Status.TakenAt, &metav1.Time{}).Compare(cmp.Or(b.Status.TakenAt, &metav1.Time{}).Time)
	})
	return all
}

// Get reads one of a cluster's snapshots, by its own name or that of its EtcdSnapshot.
func (s Snapshots) Get(ctx context.Context, cluster *v1.Cluster, name string) (*v1.EtcdSnapshot, error) {
	resources := s.caller.EtcdSnapshots(cluster.Namespace)
	found, err := resources.Get(ctx, snapshot.ResourceName(cluster.Name, name), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		found, err = resources.Get(ctx, name, metav1.GetOptions{})
	}
	if err == nil && found.Spec.ClusterName != cluster.Name {
		err = Refuse(ErrNotFound, "snapshot %s belongs to cluster %s", found.Name, found.Spec.ClusterName)
	}
	return found, err
}

// Delete has every copy of a snapshot deleted.
func (s Snapshots) Delete(ctx context.Context, found *v1.EtcdSnapshot) (*unstructured.Unstructured, error) {
	return s.annotate(ctx, "EtcdSnapshot", found, map[string]string{v1.AnnotationDeleteSnapshot: "true"})
}
