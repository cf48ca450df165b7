// Package orphan records that a Cluster or a Machine was deleted with the propagation policy Orphan.
//
// The API server marks such a deletion only with the finalizer "orphan", which the garbage collector removes at once.
// The admission policy slipway-record-orphans refuses that until this package has stored an annotation in its place.
package orphan

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// collectorTimeout is how long the garbage collector gets to release the dependents and remove its finalizer, before
// this controller removes it. After many rejected attempts, the garbage collector would back off for many minutes.
const collectorTimeout = 10 * time.Second

// Register adds the controllers.
func Register(env machinegroup.Env) {
	register(env, env.Clusters, "orphaned-cluster")
	register(env, env.Machines, "orphaned-machine")
}

func register[T lifecycle.Object](env machinegroup.Env, kind *lifecycle.Kind[T], name string) {
	queue := env.NewQueue(name, func(ctx context.Context, namespace, name string) (lifecycle.Result, error) {
		object, ok := kind.Get(namespace, name)
		if !ok || !beingOrphaned(object) {
			return lifecycle.Result{}, nil
		}
		return record(ctx, kind, object.DeepCopyObject().(T))
	})
	var none T
	kind.Watch(func(_, after T) {
		if after != none && beingOrphaned(after) {
			queue.Enqueue(after.GetNamespace(), after.GetName())
		}
	})
}

func isOrphanFinalizer(finalizer string) bool { return finalizer == metav1.FinalizerOrphanDependents }

func beingOrphaned(object metav1.Object) bool {
	return object.GetDeletionTimestamp() != nil && slices.ContainsFunc(object.GetFinalizers(), isOrphanFinalizer)
}

func record[T lifecycle.Object](ctx context.Context, kind *lifecycle.Kind[T], object T) (lifecycle.Result, error) {
	left := collectorTimeout - time.Since(object.GetDeletionTimestamp().Time)
	switch {
	case !policy.Marked(object, v1.AnnotationOrphan):
		object.SetAnnotations(machinegroup.Replace(object.GetAnnotations(), nil, map[string]string{v1.AnnotationOrphan: "true"}))
	case left > 0:
		return lifecycle.Result{After: left}, nil
	default:
		object.SetFinalizers(slices.DeleteFunc(object.GetFinalizers(), isOrphanFinalizer))
	}
	_, err := kind.Update(ctx, object)
	return lifecycle.Result{}, err
}
