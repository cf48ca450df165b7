package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/metrics"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// handlerTimeout bounds one pass, so that a driver that hangs cannot keep a worker.
const handlerTimeout = 2 * time.Minute

// Handlers are what a controller does with one kind. Each gets a copy of the
// object. Changes to its status are written afterwards, also after an error;
// other changes need Kind.Save. An error is logged and brings a retry with backoff.
type Handlers[T Object] struct {
	// Prepare makes the changes to a live object that must be stored before any
	// side effect. They are written together with the finalizer.
	Prepare func(T)
	// Change handles a live object.
	Change func(context.Context, T) (Result, error)
	// Remove handles an object that is being deleted, until it returns Removed.
	// Objects get the finalizer only if it is set.
	Remove func(context.Context, T) (Result, error)
	// Gone is told of an object that no longer exists.
	Gone func(namespace, name string)
}

// Result says what follows a handler.
type Result struct {
	// After, if positive, is when to run again at the latest.
	After time.Duration
	// Removed drops the finalizer.
	Removed bool
}

// Handle sets the kind's handlers. A kind has one set, since its status has one writer.
func (k *Kind[T]) Handle(h Handlers[T]) {
	k.runtime.starts = append(k.runtime.starts, func(ctx context.Context) error {
		k.queue.OnChange(ctx, "slipway", func(key string, cached T) (T, error) {
			name, err := cache.ParseObjectName(key)
			if err != nil {
				return cached, err
			}
			if revisit, asked := k.revisits.LoadAndDelete(key); asked {
				defer revisit.(*atomic.Bool).Store(true)
			}
			return cached, k.runtime.work(ctx, k.name, func(ctx context.Context) error { return k.handle(ctx, h, name) })
		})
		return nil
	})
}

// work runs one pass of a handler. A panic in it fails that pass alone.
func (r *Runtime) work(ctx context.Context, controller string, pass func(context.Context) error) (err error) {
	r.working.RLock()
	defer r.working.RUnlock()
	if ctx.Err() != nil {
		return nil
	}
	defer func(started time.Time) {
		if cause := recover(); cause != nil {
			logrus.Errorf("the %s controller panicked: %v\n%s", controller, cause, debug.Stack())
			err = fmt.Errorf("the %s controller panicked", controller)
		}
		if ctx.Err() != nil {
			err = nil
		}
		metrics.ObservePass(controller, time.Since(started), err)
	}(time.Now())
	limited, cancel := context.WithTimeout(ctx, handlerTimeout)
	defer cancel()
	return pass(limited)
}

func (k *Kind[T]) handle(ctx context.Context, h Handlers[T], name cache.ObjectName) error {
	stored, ok := k.Get(name.Namespace, name.Name)
	if !ok {
		if h.Gone != nil {
			h.Gone(name.Namespace, name.Name)
		}
		return nil
	}
	object := stored.DeepCopyObject().(T)
	handler := h.Change
	if object.GetDeletionTimestamp() != nil {
		if h.Remove == nil || !slices.Contains(object.GetFinalizers(), v1.Finalizer) {
			return nil
		}
		handler = h.Remove
	} else if err := k.prepare(ctx, h, stored, object); err != nil {
		return ignoreGone(err)
	}

	result, err := handler(ctx, object)
	if result.Removed && err == nil && object.GetDeletionTimestamp() != nil {
		return k.dropFinalizer(ctx, object)
	}
	if !equality.Semantic.DeepEqual(status(stored).Interface(), status(object).Interface()) {
		err = errors.Join(err, k.writeStatus(ctx, object))
	}
	if result.After > 0 {
		k.EnqueueAfter(name.Namespace, name.Name, result.After)
	}
	return err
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

// writeStatus outlasts the handler's deadline, since running out of time is worth reporting too.
func (k *Kind[T]) writeStatus(ctx context.Context, object T) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	return k.retryOnLatest(ctx, object, func(latest T) error {
		status(latest).Set(status(object))
		_, err := k.UpdateStatus(ctx, latest)
		return err
	})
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

func status[T Object](o T) reflect.Value { return reflect.ValueOf(o).Elem().FieldByName("Status") }

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Revisit has an object's handler run, and returns what tells whether a pass has begun and ended since.
func (k *Kind[T]) Revisit(namespace, name string) (passed func() bool) {
	next, _ := k.revisits.LoadOrStore(key(namespace, name), &atomic.Bool{})
	k.Enqueue(namespace, name)
	return next.(*atomic.Bool).Load
}
