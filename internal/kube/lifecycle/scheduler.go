package lifecycle

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"slipway.dev/slipway/internal/kube/metrics"
)

// handlerTimeout limits one reconcile.
const handlerTimeout = 2 * time.Minute

// worker is the scheduler's view of one controller.
type worker struct {
	name string
	// handle reconciles one object. timed is true if the only trigger was the previous Result.After.
	handle func(ctx context.Context, name cache.ObjectName, timed bool) (Result, error)
	// notStarted, if set, reports whether an object's first reconcile is still to come and would start much more work.
	notStarted func(cache.ObjectName) bool
}

type job struct {
	*worker
	object cache.ObjectName
}

// scheduler runs the reconciles of all controllers. It never runs the same job twice at once.
type scheduler struct {
	queue workqueue.TypedRateLimitingInterface[job]
	// slots is a semaphore with one element for each active reconcile.
	slots chan struct{}

	// changed holds the jobs that were triggered by more than their timer, and stalled those whose last reconcile stalled.
	changed, stalled sync.Map
}

func newScheduler() *scheduler {
	order := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[job]{Queue: &priorityQueue{}})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[job]{Queue: order})
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[job](50*time.Millisecond, time.Minute)
	return &scheduler{
		queue: workqueue.NewTypedRateLimitingQueueWithConfig(backoff, workqueue.TypedRateLimitingQueueConfig[job]{DelayingQueue: delaying}),
		// Reconciles spend most of their time waiting for the API server, so there are more slots than cores.
		slots: make(chan struct{}, max(16, 4*runtime.GOMAXPROCS(0))),
	}
}

func (s *scheduler) add(j job) {
	s.changed.Store(j, true)
	s.queue.Add(j)
}

// backlogged reports whether more jobs are queued than can run at once.
func (s *scheduler) backlogged() bool { return s.queue.Len() > cap(s.slots) }

// run returns once ctx is canceled and all reconciles have finished.
func (s *scheduler) run(ctx context.Context) {
	var reconciles sync.WaitGroup
	defer reconciles.Wait()
	defer context.AfterFunc(ctx, s.queue.ShutDown)()
	for {
		// Take the slot first, so that the job is chosen as late as possible.
		s.slots <- struct{}{}
		j, closed := s.queue.Get()
		if closed || ctx.Err() != nil {
			return
		}
		reconciles.Go(func() {
			defer s.queue.Done(j)
			_, stalled := s.stalled.LoadAndDelete(j)
			held := holdSlot(s.slots, stalled)
			result, err := s.reconcile(held.attach(ctx), j)
			if held.release() && (result.After > 0 || err != nil) {
				s.stalled.Store(j, true)
			}
			s.requeue(j, result, err)
		})
	}
}

// reconcile runs one job. It turns a panic into an error, so that other jobs are not affected.
func (s *scheduler) reconcile(ctx context.Context, j job) (_ Result, err error) {
	defer func(started time.Time) {
		if cause := recover(); cause != nil {
			logrus.Errorf("the %s controller panicked: %v\n%s", j.name, cause, debug.Stack())
			err = fmt.Errorf("the %s controller panicked", j.name)
		}
		if ctx.Err() != nil {
			err = nil
		}
		metrics.ObserveReconcile(j.name, time.Since(started), err)
	}(time.Now())
	limited, cancel := context.WithTimeout(ctx, handlerTimeout)
	defer cancel()
	_, changed := s.changed.LoadAndDelete(j)
	return j.handle(limited, j.object, !changed)
}

func (s *scheduler) requeue(j job, result Result, err error) {
	if after := result.After; after >= 10*time.Second {
		// Periodic reconciles are aligned to whole seconds, so that an idle server wakes up once for many of them.
		s.queue.AddAfter(j, time.Until(time.Now().Add(after+time.Second).Truncate(time.Second)))
	} else if after > 0 {
		s.queue.AddAfter(j, after)
	}
	if err == nil {
		s.queue.Forget(j)
		return
	}
	logrus.WithFields(logrus.Fields{"controller": j.name, "name": j.object.String()}).Warn(err)
	s.changed.Store(j, true)
	s.queue.AddRateLimited(j)
}

// priorityQueue orders the jobs. A new cluster is started only when no other job is queued. So when thousands are
// created at once, each finishes soon after it starts, and existing clusters never wait behind them.
type priorityQueue struct {
	started, notStarted []job
	// skipped counts the jobs that have overtaken the first job in notStarted.
	skipped int
}

// maxSkipped keeps a busy server from starving new clusters. It is several times the reconciles that one creation takes.
const maxSkipped = 500

func (l *priorityQueue) Touch(job) {}

func (l *priorityQueue) Len() int { return len(l.started) + len(l.notStarted) }

func (l *priorityQueue) Push(j job) {
	if j.notStarted != nil && j.notStarted(j.object) {
		l.notStarted = append(l.notStarted, j)
	} else {
		l.started = append(l.started, j)
	}
}

func (l *priorityQueue) Pop() (j job) {
	if len(l.notStarted) > 0 && (len(l.started) == 0 || l.skipped >= maxSkipped) {
		j, l.notStarted = l.notStarted[0], l.notStarted[1:]
		l.skipped = 0
		return j
	}
	j, l.started = l.started[0], l.started[1:]
	if len(l.notStarted) > 0 {
		l.skipped++
	}
	return j
}
