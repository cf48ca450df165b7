package lifecycle

import (
	"context"
	"net/http"
	"runtime"
	"runtime/metrics"
	"sync"
	"time"
)

// A reconcile that waits for a driver or a node puts no load on this process or the API server. It gives up its slot after
// stallAfter, or after stallAgainAfter if the previous one stalled too. So any number can hang without blocking the others.
const (
	stallAfter      = 100 * time.Millisecond
	stallAgainAfter = 2 * time.Millisecond
)

// slot is one reconcile's place in the scheduler's semaphore.
type slot struct {
	slots <-chan struct{}

	mu    sync.Mutex
	timer *time.Timer
	// openRequests counts its open requests to the API server. requested is true if there was one since the last check.
	openRequests int
	requested    bool
	freed        bool
}

func holdSlot(slots <-chan struct{}, stalledBefore bool) *slot {
	s := &slot{slots: slots}
	limit := stallAfter
	if stalledBefore {
		limit = stallAgainAfter
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(limit, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case s.freed:
		case s.openRequests > 0 || s.requested || starved():
			s.requested = false
			s.timer.Reset(limit)
		default:
			s.freed = true
			<-s.slots
		}
	})
	return s
}

// starved reports whether goroutines are waiting for a CPU. If so, a reconcile that seems stalled may just be slow.
func starved() bool {
	sample := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64() >= uint64(runtime.GOMAXPROCS(0))
}

// release frees the slot at the end of a reconcile, and reports whether the reconcile had stalled.
func (s *slot) release() (stalled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer.Stop()
	if s.freed {
		return true
	}
	s.freed = true
	<-s.slots
	return false
}

type slotKey struct{}

func (s *slot) attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, slotKey{}, s)
}

func (s *slot) count(requests int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.openRequests += requests
	s.requested = true
}

// countingTransport reports each request to the API server to the slot of the reconcile that makes it.
type countingTransport struct{ next http.RoundTripper }

func (c countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if s, ok := r.Context().Value(slotKey{}).(*slot); ok {
		s.count(1)
		defer s.count(-1)
	}
	return c.next.RoundTrip(r)
}

// WrappedRoundTripper lets client-go reach the connections.
func (c countingTransport) WrappedRoundTripper() http.RoundTripper { return c.next }
