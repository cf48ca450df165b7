package guards

import (
	"slices"
	"time"
	_ "time/tzdata" // Not every machine has the time zone database.

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// WindowOpens returns when the next window opens, or the zero time if one is open or the cluster has none.
func WindowOpens(m *v1.Maintenance, now time.Time) (next time.Time) {
	if m == nil {
		return next
	}
	// Validation refuses a time zone or a start that cannot be parsed.
	zone, err := time.LoadLocation(m.TimeZone)
	if err != nil {
		zone = time.UTC
	}
	year, month, day := now.In(zone).Date()
	for _, w := range m.Windows {
		clock, _ := time.Parse("15:04", w.Start)
		for offset := -8; offset <= 8; offset++ {
			start := time.Date(year, month, day+offset, clock.Hour(), clock.Minute(), 0, 0, zone)
			switch {
			case len(w.Days) > 0 && !slices.Contains(w.Days, start.Format("Mon")):
			case !now.Before(start) && now.Before(start.Add(w.Duration.Duration)):
				return time.Time{}
			case start.After(now) && (next.IsZero() || start.Before(next)):
				next = start
			}
		}
	}
	return next
}

// WindowWait completes "waiting for" while no window is open, and is otherwise empty.
func WindowWait(m *v1.Maintenance, now time.Time) string {
	if next := WindowOpens(m, now); !next.IsZero() {
		return "the maintenance window that opens " + next.Format("Mon 2 Jan 15:04 MST")
	}
	return ""
}
