package balancer

import "time"

// A backend's connections are closed after this many consecutive failed checks, spanning at least this period. One slow
// answer under load closes nothing, and a kubelet still reconnects well within its Node's grace period.
const (
	failureThreshold = 2
	failurePeriod    = 3 * time.Second
)

// failures counts the consecutive checks that a backend has failed while another was healthy.
type failures struct {
	count int
	first time.Time
}

func (f *failures) add(now time.Time) {
	if f.count == 0 {
		f.first = now
	}
	f.count++
}

func (f *failures) lasting(now time.Time) bool {
	return f.count >= failureThreshold && now.Sub(f.first) >= failurePeriod
}
