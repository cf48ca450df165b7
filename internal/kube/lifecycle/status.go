package lifecycle

import (
	"context"
	"errors"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
)

// A status that only shows progress is usually replaced by the next one before anyone reads it.
// Its write is delayed by statusDelay, or by up to maxStatusDelay while the server has a backlog.
const (
	statusDelay    = 250 * time.Millisecond
	maxStatusDelay = 10 * time.Second
)

// pendingStatus is an object's latest status, which is not written yet. The object's next reconcile starts from it.
type pendingStatus[T Object] struct {
	object T
	since  time.Time
}

func status[T Object](o T) reflect.Value { return reflect.ValueOf(o).Elem().FieldByName("Status") }

// restoreStatus copies the pending status, if any, into an object. It returns when writes were first delayed, or else the current time.
func (k *Kind[T]) restoreStatus(object T) time.Time {
	if found, ok := k.pendingStatuses.LoadAndDelete(key(object.GetNamespace(), object.GetName())); ok {
		if held := found.(pendingStatus[T]); held.object.GetUID() == object.GetUID() {
			status(object).Set(status(held.object))
			return held.since
		}
	}
	return time.Now()
}

// delayStatus keeps a status as pending, and returns false if it must be written now instead.
func (k *Kind[T]) delayStatus(object T, since time.Time) bool {
	age := time.Since(since)
	if age >= maxStatusDelay || age >= statusDelay && !k.runtime.scheduler.backlogged() {
		return false
	}
	k.pendingStatuses.Store(key(object.GetNamespace(), object.GetName()), pendingStatus[T]{object, since})
	return true
}

func sameStatus[T Object](a, b T) bool {
	return equality.Semantic.DeepEqual(status(a).Interface(), status(b).Interface())
}

// writeStatus ignores the handler's deadline, because a timeout is worth reporting too.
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
