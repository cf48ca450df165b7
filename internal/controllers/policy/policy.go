// Package policy says whether a cluster and its objects may be changed or destroyed.
package policy

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Disposition says whether a cluster is being deleted, and what happens to its nodes if it is.
type Disposition int

// The dispositions.
const (
	// Active means that the cluster stays, so a machine must leave it in good order.
	Active Disposition = iota
	// Held means that the cluster is being deleted although it is protected. Nothing of it may be touched.
	Held
	// Orphaned means that its resources are deleted and its nodes stay as they are.
	Orphaned
	// Destroyed means that all of it is deleted, so no node needs to be drained.
	Destroyed
	// Absent means that there is no such Cluster.
	Absent
)

// Of reads a cluster's disposition from the API server. A cache is not enough: when a namespace or an owner
// is deleted, the cache may show a Machine's deletion first.
func Of(ctx context.Context, r *lifecycle.Runtime, namespace, name string) (Disposition, *v1.Cluster, error) {
	cluster, err := r.Clusters.Fetch(ctx, namespace, name)
	if apierrors.IsNotFound(err) {
		return Absent, nil, nil
	}
	if err != nil {
		return Held, nil, fmt.Errorf("read Cluster %s: %w", name, err)
	}
	if cluster.DeletionTimestamp == nil {
		space, err := r.Client.Kube.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
		if err != nil {
			return Held, nil, fmt.Errorf("read namespace %s: %w", namespace, err)
		}
		if space.DeletionTimestamp == nil {
			return Active, cluster, nil
		}
	}
	return OfTerminating(cluster), cluster, nil
}

// OfTerminating returns the disposition of a Cluster that is being deleted.
func OfTerminating(cluster *v1.Cluster) Disposition {
	switch {
	case cluster.Protected():
		return Held
	case cluster.Orphans(), OrphanRequested(cluster):
		return Orphaned
	default:
		return Destroyed
	}
}

// OrphanRequested reports whether an object was deleted with the propagation policy Orphan, as by `kubectl delete --cascade=orphan`.
// An admission policy keeps the finalizer that says so until the annotation has recorded it.
func OrphanRequested(object metav1.Object) bool {
	return slices.Contains(object.GetFinalizers(), metav1.FinalizerOrphanDependents) || Marked(object, v1.AnnotationOrphan)
}

// Paused reports whether a Cluster, or one of its objects, is paused. Either may be nil.
func Paused(cluster *v1.Cluster, object metav1.Object) bool {
	if cluster != nil && (cluster.Spec.Paused || Marked(cluster, v1.AnnotationPaused) || metav1.HasAnnotation(cluster.ObjectMeta, handover.AnnotationRequest)) {
		return true
	}
	return object != nil && Marked(object, v1.AnnotationPaused)
}

// Initialized reports whether a Cluster has held data. If its annotations were replaced, its status still shows that.
func Initialized(cluster *v1.Cluster) bool {
	return Marked(cluster, v1.AnnotationInitialized) || cluster.Status.AppliedSpecHash != "" && cluster.Annotations[v1.AnnotationID] == ""
}

// Marked reports whether an object has an annotation with any value but "false".
func Marked(object metav1.Object, annotation string) bool {
	value, ok := object.GetAnnotations()[annotation]
	return ok && value != "false"
}

// OrphanRecordKey is the key under which a cluster's record of what may remain lists an orphaned Machine.
func OrphanRecordKey(machine drivers.Ref) string {
	return fmt.Sprintf("orphaned-%s-%.4x", machine.Name, sha256.Sum256([]byte(machine.ID)))
}

// OrphanSecretName names the Secret that keeps the state and the kubeconfig of an orphaned cluster.
func OrphanSecretName(cluster drivers.Ref) string {
	return fmt.Sprintf("%s-orphaned-%.4x", cluster.Name, sha256.Sum256([]byte(cluster.ID)))
}
