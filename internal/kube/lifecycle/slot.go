package lifecycle

import (
	"context"
	"net/http"
	"runtime"
	"runtime/metrics"
	"sync"
	"time"
)

// A pass that waits for a driver or a node loads neither this process nor the API server. It gives up its slot after
// stallAfter, or after stallAgainAfter if the pass before it did, so that any number may hang and hold up no other.
const (
	stallAfter      = 100 * time.Millisecond
	stallAgainAfter = 2 * time.Millisecond
)

// slot is one pass's share of the scheduler.
type slot struct {
	slots <-chan struct{}

	mu    sync.Mutex
	timer *time.Timer
	// asking counts its open requests to the API server, and asked is true if there was one since the last check.
	asking int
	asked  bool
	freed  bool
}

func holdSlot(slots <-chan struct{}, stalledBefore bool) *slot {
	s, patience := &slot{slots: slots}, stallAfter
	if stalledBefore {
		patience = stallAgainAfter
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(patience, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case s.freed:
		case s.asking > 0 || s.asked || starved():
			s.asked = false
			s.timer.Reset(patience)
		default:
			s.freed = true
			<-s.slots
		}
	})
	return s
}

// starved is true while goroutines wait for a core, when a pass that seems to stall may only be slow.
func starved() bool {
	sample := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64() >= uint64(runtime.GOMAXPROCS(0))
}

// release ends the pass, and reports whether it had stalled.
func (s *slot) release() (stalled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer.Stop(); s.freed {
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
	s.asking, s.asked = s.asking+requests, true
}

// counted tells each pass's slot of its requests to the API server.
type counted struct{ next http.RoundTripper }

func (c counted) RoundTrip(r *http.Request) (*http.Response, error) {
	if s, ok := r.Context().Value(slotKey{}).(*slot); ok {
		s.count(1)
		defer s.count(-1)
	}
	return c.next.RoundTrip(r)
}

// WrappedRoundTripper lets client-go reach the connections.
func (c counted) WrappedRoundTripper() http.RoundTripper { return c.next }
