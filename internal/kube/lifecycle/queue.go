package lifecycle

import (
	"context"
	"time"

	"k8s.io/client-go/tools/cache"
)

// Queue runs a controller that owns no kind's status.
type Queue struct {
	scheduler *scheduler
	worker    *worker
}

// NewQueue returns a queue whose handler runs once at a time for each name.
func (r *Runtime) NewQueue(controller string, handle func(ctx context.Context, namespace, name string) (Result, error)) *Queue {
	return &Queue{r.scheduler, &worker{name: controller, handle: func(ctx context.Context, name cache.ObjectName, _ bool) (Result, error) {
		return handle(ctx, name.Namespace, name.Name)
	}}}
}

// Enqueue has the handler run for a name.
func (q *Queue) Enqueue(namespace, name string) {
	q.scheduler.add(job{q.worker, cache.NewObjectName(namespace, name)})
}

// EnqueueAfter has the handler run for a name after a delay, or sooner.
func (q *Queue) EnqueueAfter(namespace, name string, after time.Duration) {
	q.scheduler.queue.AddAfter(job{q.worker, cache.NewObjectName(namespace, name)}, after)
}
