package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/cache"
)

func running(t *testing.T) *scheduler {
	s, ended := newScheduler(), make(chan struct{})
	ctx, cancel := context.WithCancel(context.Background())
	go func() { s.run(ctx); close(ended) }()
	t.Cleanup(func() { cancel(); <-ended })
	return s
}

func named(w *worker, name any) job { return job{w, cache.ObjectName{Name: fmt.Sprint(name)}} }

func TestHangingReconcilesDoNotBlockOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, served := running(t), make(chan struct{})
		hanging := &worker{handle: func(ctx context.Context, _ cache.ObjectName, _ bool) (Result, error) {
			<-ctx.Done()
			return Result{}, nil
		}}
		for i := range 10 * cap(s.slots) {
			s.add(named(hanging, i))
		}
		s.add(named(&worker{handle: func(context.Context, cache.ObjectName, bool) (Result, error) { close(served); return Result{}, nil }}, "well"))
		select {
		case <-served:
		case <-time.After(handlerTimeout / 2):
			t.Error("the reconcile waited for the hanging ones")
		}
	})
}

type slowAPI struct{ open, most atomic.Int64 }

func (a *slowAPI) RoundTrip(*http.Request) (*http.Response, error) {
	for now := a.open.Add(1); ; {
		if most := a.most.Load(); now <= most || a.most.CompareAndSwap(most, now) {
			break
		}
	}
	defer a.open.Add(-1)
	time.Sleep(time.Second)
	return nil, errors.ErrUnsupported
}

func TestASlowAPIServerGetsNoMoreRequestsThanThereAreSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, api := running(t), &slowAPI{}
		caller := &worker{handle: func(ctx context.Context, _ cache.ObjectName, _ bool) (Result, error) {
			_, _ = countingTransport{api}.RoundTrip(new(http.Request).WithContext(ctx)) //nolint:bodyclose // There is no response.
			return Result{}, nil
		}}
		for i := range 10 * cap(s.slots) {
			s.add(named(caller, i))
		}
		if time.Sleep(time.Minute); int(api.most.Load()) != cap(s.slots) {
			t.Errorf("%d requests were open at once, with %d slots", api.most.Load(), cap(s.slots))
		}
	})
}

func TestAReconcileIsTimedOnlyIfNothingElseTriggeredIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, reconciles := running(t), make(chan bool, 10)
		var count atomic.Int64
		w := &worker{handle: func(_ context.Context, _ cache.ObjectName, timed bool) (Result, error) {
			if reconciles <- timed; count.Add(1) == 2 {
				return Result{}, errors.New("once")
			}
			return Result{After: time.Hour}, nil
		}}
		s.add(named(w, "a"))
		got := []bool{<-reconciles, <-reconciles, <-reconciles}
		s.add(named(w, "a"))
		if got = append(got, <-reconciles); !slices.Equal(got, []bool{false, true, false, false}) {
			t.Errorf("a change, the timer, a retry and a change were timed: %v", got)
		}
	})
}

func TestNewClustersWaitForOtherWorkButNotForEver(t *testing.T) {
	var l priorityQueue
	fresh, old := named(&worker{notStarted: func(cache.ObjectName) bool { return true }}, "new"), named(&worker{}, "old")
	l.Push(fresh)
	for range 2 * maxSkipped {
		l.Push(old)
	}
	var order []job
	for l.Len() > 0 {
		order = append(order, l.Pop())
	}
	if at := slices.Index(order, fresh); at != maxSkipped || len(order) != 2*maxSkipped+1 {
		t.Errorf("it came at place %d of %d", at, len(order))
	}
}
