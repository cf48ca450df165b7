package lifecycle

import (
	"context"
	"errors"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
)

// A status that only tells of progress is mostly overtaken by the next before anyone has read it.
// It is held back for holdFor, or for up to holdAtMost while the server has a backlog.
const (
	holdFor    = 250 * time.Millisecond
	holdAtMost = 10 * time.Second
)

// heldStatus is the last of an object's statuses, not yet written. The object's next pass starts from it.
type heldStatus[T Object] struct {
	object T
	since  time.Time
}

func status[T Object](o T) reflect.Value { return reflect.ValueOf(o).Elem().FieldByName("Status") }

// resume gives an object the status that was held back, and returns since when one has been, or else the present.
func (k *Kind[T]) resume(object T) time.Time {
	if found, ok := k.held.LoadAndDelete(key(object.GetNamespace(), object.GetName())); ok {
		if held := found.(heldStatus[T]); held.object.GetUID() == object.GetUID() {
			status(object).Set(status(held.object))
			return held.since
		}
	}
	return time.Now()
}

// holdStatus reports whether a status may wait, and then keeps it.
func (k *Kind[T]) holdStatus(object T, since time.Time) bool {
	age := time.Since(since)
	if age >= holdAtMost || age >= holdFor && !k.runtime.scheduler.backlogged() {
		return false
	}
	k.held.Store(key(object.GetNamespace(), object.GetName()), heldStatus[T]{object, since})
	return true
}

func sameStatus[T Object](a, b T) bool {
	return equality.Semantic.DeepEqual(status(a).Interface(), status(b).Interface())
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
