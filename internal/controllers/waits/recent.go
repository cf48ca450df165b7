package waits

import (
	"slices"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// gap is how long a wait may go unreported and still be the same one. An engine's step that ends early reports none.
const gap = 10 * time.Second

// Recent remembers the waits that have just left a status, so that one which returns keeps its start. The zero value is empty.
type Recent struct{ seen []entry }

type entry struct {
	wait v1.Wait
	at   time.Time
}

// Recall notes the waits of the last status, and returns them with the earlier ones that are still recent.
func (r *Recent) Recall(last []v1.Wait, now time.Time) (waits []v1.Wait) {
	r.seen = slices.DeleteFunc(r.seen, func(s entry) bool {
		return now.Sub(s.at) > gap || slices.ContainsFunc(last, Report{Wait: s.wait, Step: true}.is)
	})
	for _, wait := range last {
		r.seen = append(r.seen, entry{wait, now})
	}
	for _, s := range slices.Backward(r.seen) {
		waits = append(waits, s.wait)
	}
	return waits
}
