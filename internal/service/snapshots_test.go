package service

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestAnotherClustersSnapshotIsNotFound(t *testing.T) {
	c, s := setUp(t)
	c.Create("EtcdSnapshot", "monday", "spec: {clusterName: b}")
	_, err := s.Snapshots().Get(t.Context(), AsCluster(c.Create("Cluster", "a", "")), "monday")
	wantError(t, err, ErrNotFound, "belongs to cluster b")
}

func TestSnapshotsOfOneNameInTwoClustersStayApart(t *testing.T) {
	c, s := setUp(t)
	cluster, snapshots := AsCluster(c.Create("Cluster", "a", "")), s.Snapshots()
	c.Create("EtcdSnapshot", "monday", "spec: {clusterName: b}")
	_, err := snapshots.Take(t.Context(), cluster, "monday")
	c.Must(err)
	if _, err := snapshots.Take(t.Context(), cluster, "monday"); !apierrors.IsAlreadyExists(err) {
		t.Errorf("taking it again gives %v", err)
	}
	found, err := snapshots.Get(t.Context(), cluster, "monday")
	c.Must(err)
	deleted, err := snapshots.Delete(t.Context(), found)
	c.Must(err)
	c.WantWrites("POST etcdsnapshots, PATCH etcdsnapshots/" + snapshot.ResourceName("a", "monday"))
	if deleted.GetAnnotations()[v1.AnnotationDeleteSnapshot] != "true" {
		t.Errorf("the annotations are %v", deleted.GetAnnotations())
	}
}

func TestDeleteSparesANewerSnapshotOfTheSameName(t *testing.T) {
	c, s := setUp(t)
	c.Create("EtcdSnapshot", "monday", "spec: {clusterName: a}")
	confirmed, err := s.Snapshots().Get(t.Context(), AsCluster(c.Create("Cluster", "a", "")), "monday")
	c.Must(err)
	c.Delete("EtcdSnapshot", "monday")
	c.Create("EtcdSnapshot", "monday", "spec: {clusterName: a}")
	if _, err := s.Snapshots().Delete(t.Context(), confirmed); err == nil {
		t.Error("there is no error")
	}
	c.WantWrites("")
}
