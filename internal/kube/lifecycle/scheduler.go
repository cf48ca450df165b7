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

// handlerTimeout bounds one pass.
const handlerTimeout = 2 * time.Minute

// worker is one controller, as the scheduler knows it.
type worker struct {
	name string
	// handle makes one pass. timed is true if nothing but the last pass's Result.After has brought it.
	handle func(ctx context.Context, name cache.ObjectName, timed bool) (Result, error)
	// unbegun, if set, is true of an object whose first pass would begin much further work.
	unbegun func(cache.ObjectName) bool
}

type job struct {
	*worker
	object cache.ObjectName
}

// scheduler runs the passes of all controllers, one at a time for each job.
type scheduler struct {
	queue workqueue.TypedRateLimitingInterface[job]
	// slots has an element for each pass that is at work.
	slots chan struct{}

	mu sync.Mutex
	// changed has the jobs that something other than their timer has asked for, and stalled those whose last pass stalled.
	changed, stalled map[job]bool
}

func newScheduler() *scheduler {
	order := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[job]{Queue: &lanes{}})
	return &scheduler{
		queue: workqueue.NewTypedRateLimitingQueueWithConfig(workqueue.NewTypedItemExponentialFailureRateLimiter[job](50*time.Millisecond, time.Minute),
			workqueue.TypedRateLimitingQueueConfig[job]{DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[job]{Queue: order})}),
		// Passes spend most of their time on the API server, so there are more of them than cores.
		slots:   make(chan struct{}, max(16, 4*runtime.GOMAXPROCS(0))),
		changed: map[job]bool{}, stalled: map[job]bool{},
	}
}

func (s *scheduler) mark(set map[job]bool, j job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	set[j] = true
}

func (s *scheduler) take(set map[job]bool, j job) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(set, j)
	return set[j]
}

func (s *scheduler) add(j job) {
	s.mark(s.changed, j)
	s.queue.Add(j)
}

// backlogged reports whether work is waiting for longer than a moment.
func (s *scheduler) backlogged() bool { return s.queue.Len() > cap(s.slots) }

// run returns once ctx has ended, and every pass with it.
func (s *scheduler) run(ctx context.Context) {
	var passes sync.WaitGroup
	defer passes.Wait()
	defer context.AfterFunc(ctx, s.queue.ShutDown)()
	for {
		// The slot comes first, so that the job is chosen as late as can be.
		s.slots <- struct{}{}
		j, closed := s.queue.Get()
		if closed || ctx.Err() != nil {
			return
		}
		passes.Go(func() {
			defer s.queue.Done(j)
			held := holdSlot(s.slots, s.take(s.stalled, j))
			result, err := s.pass(held.attach(ctx), j)
			if held.release() && (result.After > 0 || err != nil) {
				s.mark(s.stalled, j)
			}
			s.follow(j, result, err)
		})
	}
}

// pass fails alone if its handler panics.
func (s *scheduler) pass(ctx context.Context, j job) (_ Result, err error) {
	defer func(started time.Time) {
		if cause := recover(); cause != nil {
			logrus.Errorf("the %s controller panicked: %v\n%s", j.name, cause, debug.Stack())
			err = fmt.Errorf("the %s controller panicked", j.name)
		}
		if ctx.Err() != nil {
			err = nil
		}
		metrics.ObservePass(j.name, time.Since(started), err)
	}(time.Now())
	limited, cancel := context.WithTimeout(ctx, handlerTimeout)
	defer cancel()
	return j.handle(limited, j.object, !s.take(s.changed, j))
}

func (s *scheduler) follow(j job, result Result, err error) {
	if after := result.After; after >= 10*time.Second {
		// Routine looks fall on whole seconds, so that an idle server wakes once for many.
		s.queue.AddAfter(j, time.Until(time.Now().Add(after+time.Second).Truncate(time.Second)))
	} else if after > 0 {
		s.queue.AddAfter(j, after)
	}
	if err == nil {
		s.queue.Forget(j)
		return
	}
	logrus.WithFields(logrus.Fields{"controller": j.name, "name": j.object.String()}).Warn(err)
	s.mark(s.changed, j)
	s.queue.AddRateLimited(j)
}

// lanes orders the jobs. New clusters are begun when nothing else waits, so that of ten thousand each is soon done
// once begun, and a cluster that exists waits for none of them.
type lanes struct {
	begun, unbegun []job
	// passedOver counts the jobs that have gone ahead of the first unbegun one.
	passedOver int
}

// passOverLimit is several times the passes that a creation takes, and keeps a busy server from never beginning one.
const passOverLimit = 500

func (l *lanes) Touch(job) {}

func (l *lanes) Len() int { return len(l.begun) + len(l.unbegun) }

func (l *lanes) Push(j job) {
	if j.unbegun != nil && j.unbegun(j.object) {
		l.unbegun = append(l.unbegun, j)
	} else {
		l.begun = append(l.begun, j)
	}
}

func (l *lanes) Pop() (j job) {
	if len(l.unbegun) > 0 && (len(l.begun) == 0 || l.passedOver >= passOverLimit) {
		j, l.unbegun, l.passedOver = l.unbegun[0], l.unbegun[1:], 0
		return j
	}
	if j, l.begun = l.begun[0], l.begun[1:]; len(l.unbegun) > 0 {
		l.passedOver++
	}
	return j
}
