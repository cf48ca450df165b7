package lifecycle

import (
	"context"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// Queue runs a controller that owns no kind's status, with workers of its own.
type Queue struct {
	names workqueue.TypedRateLimitingInterface[cache.ObjectName]
}

// NewQueue returns a queue whose handler runs once at a time for each name.
func (r *Runtime) NewQueue(controller string, handle func(ctx context.Context, namespace, name string) (Result, error)) *Queue {
	q := &Queue{names: workqueue.NewTypedRateLimitingQueue(newErrorDelay[cache.ObjectName]())}
	next := func(ctx context.Context) bool {
		name, closed := q.names.Get()
		if closed {
			return false
		}
		defer q.names.Done(name)
		err := r.work(ctx, controller, func(ctx context.Context) error {
			result, err := handle(ctx, name.Namespace, name.Name)
			if result.After > 0 {
				q.names.AddAfter(name, result.After)
			}
			return err
		})
		if err != nil {
			logrus.WithFields(logrus.Fields{"controller": controller, "name": name.String()}).Warn(err)
			q.names.AddRateLimited(name)
		} else {
			q.names.Forget(name)
		}
		return true
	}
	r.Go(func(ctx context.Context) {
		var running sync.WaitGroup
		for range workers {
			running.Go(func() {
				for more := true; more; {
					more = next(ctx)
				}
			})
		}
		<-ctx.Done()
		q.names.ShutDown()
		running.Wait()
	})
	return q
}

// Enqueue has the handler run for a name.
func (q *Queue) Enqueue(namespace, name string) { q.names.Add(cache.NewObjectName(namespace, name)) }

// EnqueueAfter has the handler run for a name after a delay, or sooner.
func (q *Queue) EnqueueAfter(namespace, name string, after time.Duration) {
	q.names.AddAfter(cache.NewObjectName(namespace, name), after)
}
