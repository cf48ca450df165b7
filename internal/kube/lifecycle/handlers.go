package lifecycle

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Handlers reconcile one kind of resource. Each handler gets a copy of the object. Changes to its status are
// written afterwards, even after an error; other changes need Kind.Save. An error is logged and retried with backoff.
type Handlers[T Object] struct {
	// Prepare makes the changes that must be stored before any side effect, such as assigning an ID.
	// They are written together with the finalizer.
	Prepare func(T)
	// Change reconciles an object that is not being deleted.
	Change func(context.Context, T) (Result, error)
	// Remove handles an object that is being deleted, until it returns Removed.
	// Objects get the finalizer only if it is set.
	Remove func(context.Context, T) (Result, error)
	// Gone is called for an object that no longer exists.
	Gone func(namespace, name string)
	// HealthPoll is a cheap check that runs first when only the requeue timer has fired. It gets the cache's own object.
	// If a full reconcile would change nothing, it returns the time until the next poll. Otherwise it returns 0.
	HealthPoll func(context.Context, T) time.Duration
	// Progress reports whether a status change only shows progress. Nothing acts on such a change, so its write may be delayed.
	Progress func(before, after T) bool
	// NotStarted reports whether work on an object has yet to start, so that it can wait behind the work in progress.
	NotStarted func(T) bool
}

// Result says what happens after a handler returns.
type Result struct {
	// After, if positive, is the longest time until the next reconcile.
	After time.Duration
	// Removed removes the finalizer.
	Removed bool
}

// Handle sets the kind's handlers. A kind has one set, since its status has one writer.
func (k *Kind[T]) Handle(h Handlers[T]) {
	k.worker.handle = func(ctx context.Context, name cache.ObjectName, timed bool) (Result, error) {
		return k.handle(ctx, h, name, timed)
	}
	if h.NotStarted != nil {
		k.worker.notStarted = func(name cache.ObjectName) bool {
			object, ok := k.Get(name.Namespace, name.Name)
			return ok && h.NotStarted(object)
		}
	}
	k.runtime.starts = append(k.runtime.starts, func(ctx context.Context) error {
		k.changes.OnChange(ctx, "slipway", func(key string, cached T) (T, error) {
			name, err := cache.ParseObjectName(key)
			k.Enqueue(name.Namespace, name.Name)
			return cached, err
		})
		return k.informer.SetTransform(withoutManagedFields)
	})
}

// withoutManagedFields drops managedFields from a cached object. No handler reads them, and they are half of its size.
func withoutManagedFields(item any) (any, error) {
	if object, ok := item.(metav1.Object); ok {
		object.SetManagedFields(nil)
	}
	return item, nil
}

func (k *Kind[T]) handle(ctx context.Context, h Handlers[T], name cache.ObjectName, timed bool) (Result, error) {
	revisit, revisited := k.revisits.LoadAndDelete(name.String())
	if revisited {
		defer revisit.(*atomic.Bool).Store(true)
	}
	stored, ok := k.Get(name.Namespace, name.Name)
	if !ok {
		k.pendingStatuses.Delete(name.String())
		if h.Gone != nil {
			h.Gone(name.Namespace, name.Name)
		}
		return Result{}, nil
	}
	defer k.creations.Delete(name.String())
	if _, pending := k.pendingStatuses.Load(name.String()); timed && !pending && !revisited && h.HealthPoll != nil {
		// The short timeout leaves time for a full reconcile to report a poll that hangs.
		brief, cancel := context.WithTimeout(ctx, handlerTimeout/4)
		after := h.HealthPoll(brief, stored)
		cancel()
		if after > 0 {
			return Result{After: after}, nil
		}
	}
	object := stored.DeepCopyObject().(T)
	handler := h.Change
	if object.GetDeletionTimestamp() != nil {
		if h.Remove == nil || !slices.Contains(object.GetFinalizers(), v1.Finalizer) {
			return Result{}, nil
		}
		handler = h.Remove
	} else if err := k.prepare(ctx, h, stored, object); err != nil {
		return Result{}, ignoreGone(err)
	}

	since := k.restoreStatus(object)
	result, err := handler(ctx, object)
	switch {
	case result.Removed && err == nil && object.GetDeletionTimestamp() != nil:
		return Result{}, k.dropFinalizer(ctx, object)
	case sameStatus(stored, object):
	case err == nil && !revisited && h.Progress != nil && h.Progress(stored, object) && k.delayStatus(object, since):
		if again := max(statusDelay, time.Since(since)); result.After == 0 || again < result.After {
			result.After = again
		}
	default:
		err = errors.Join(err, k.writeStatus(ctx, object))
	}
	return result, err
}

func (k *Kind[T]) prepare(ctx context.Context, h Handlers[T], stored, object T) error {
	if h.Prepare != nil {
		h.Prepare(object)
	}
	if h.Remove != nil && !slices.Contains(object.GetFinalizers(), v1.Finalizer) {
		object.SetFinalizers(append(object.GetFinalizers(), v1.Finalizer))
	}
	if equality.Semantic.DeepEqual(stored, object) {
		return nil
	}
	return k.Save(ctx, object)
}

func (k *Kind[T]) dropFinalizer(ctx context.Context, object T) error {
	return k.retryOnLatest(ctx, object, func(latest T) error {
		latest.SetFinalizers(slices.DeleteFunc(latest.GetFinalizers(), func(f string) bool { return f == v1.Finalizer }))
		_, err := k.Update(ctx, latest)
		return err
	})
}

func (k *Kind[T]) retryOnLatest(ctx context.Context, object T, write func(T) error) error {
	err := write(object)
	if !apierrors.IsConflict(err) {
		return ignoreGone(err)
	}
	return ignoreGone(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		latest, err := k.Fetch(ctx, object.GetNamespace(), object.GetName())
		if err != nil || latest.GetUID() != object.GetUID() {
			return err
		}
		return write(latest)
	}))
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Revisit enqueues an object. The returned function reports whether a full reconcile has started and finished since then.
func (k *Kind[T]) Revisit(namespace, name string) (reconciled func() bool) {
	next, _ := k.revisits.LoadOrStore(key(namespace, name), &atomic.Bool{})
	k.Enqueue(namespace, name)
	return next.(*atomic.Bool).Load
}
