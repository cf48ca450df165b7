package balancer

import "time"

// A backend loses its connections after this many failed checks in a row, spread over at least this long. One slow
// answer under load closes nothing, and a kubelet still reconnects well within its Node's grace period.
const (
	failureThreshold = 2
	failurePeriod    = 3 * time.Second
)

// failures counts the checks in a row that a backend has failed while another was healthy.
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
