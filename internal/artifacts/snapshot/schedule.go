package snapshot

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const (
	// DefaultSchedule is when snapshots are taken if a spec does not say.
	DefaultSchedule = "@every 12h"
	// DefaultRetention is how many scheduled snapshots are kept if a spec does not say.
	DefaultRetention = 5
)

// ParseSchedule reads a cron schedule, which is in UTC, or "@every" and an interval.
func ParseSchedule(text string) (cron.Schedule, error) {
	if strings.Contains(text, "TZ=") {
		return nil, errors.New("it is in UTC, and takes no time zone")
	}
	schedule, err := cron.ParseStandard(portableSchedule(text))
	if err != nil {
		return nil, fmt.Errorf(`it is not five cron fields, or as in "@every 12h": %w`, err)
	}
	if every, ok := schedule.(cron.ConstantDelaySchedule); ok && every.Delay < 10*time.Second || schedule.Next(time.Now().UTC()).IsZero() {
		return nil, errors.New("it must match some future time, and run at most every 10 seconds")
	}
	return schedule, nil
}

// Surplus names a cluster's snapshots with one trigger, except for the newest keep. The newest one is always kept.
func Surplus(all []Manifest, clusterID, trigger string, keep int) (names []string) {
	for _, m := range slices.SortedFunc(slices.Values(all), func(a, b Manifest) int { return b.TakenAt.Compare(a.TakenAt) }) {
		if m.ClusterID == clusterID && m.Trigger == trigger {
			names = append(names, m.Name)
		}
	}
	return names[min(len(names), max(keep, 1)):]
}
