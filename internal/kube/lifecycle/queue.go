package lifecycle

import (
	"context"
	"time"

	"k8s.io/client-go/tools/cache"
)

// Queue runs a controller that does not own the status of any kind.
type Queue struct {
	scheduler *scheduler
	worker    *worker
}

// NewQueue returns a queue whose handler never runs concurrently for the same name.
func (r *Runtime) NewQueue(controller string, handle func(ctx context.Context, namespace, name string) (Result, error)) *Queue {
	return &Queue{r.scheduler, &worker{name: controller, handle: func(ctx context.Context, name cache.ObjectName, _ bool) (Result, error) {
		return handle(ctx, name.Namespace, name.Name)
	}}}
}

// Enqueue schedules the handler for a name.
func (q *Queue) Enqueue(namespace, name string) {
	q.scheduler.add(job{q.worker, cache.NewObjectName(namespace, name)})
}

// EnqueueAfter schedules the handler for a name after a delay, unless it is already scheduled sooner.
func (q *Queue) EnqueueAfter(namespace, name string, after time.Duration) {
	q.scheduler.queue.AddAfter(job{q.worker, cache.NewObjectName(namespace, name)}, after)
}
