package guards

import (
	"cmp"
	"fmt"
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// LostSnapshots lists, as actions of a plan, how the wanted settings keep fewer snapshots than the applied ones.
func LostSnapshots(cluster string, applied, wanted v1.Snapshots) (actions []v1.Action) {
	lose := func(reason string) { actions = append(actions, unguard(cluster, reason)) }
	oldSchedule, newSchedule := cmp.Or(applied.Schedule, snapshot.DefaultSchedule), cmp.Or(wanted.Schedule, snapshot.DefaultSchedule)
	oldRetention, newRetention := cmp.Or(applied.Retention, snapshot.DefaultRetention), cmp.Or(wanted.Retention, snapshot.DefaultRetention)
	switch {
	case applied.Disabled:
	case wanted.Disabled:
		lose("it loses its scheduled snapshots")
	case meanInterval(newSchedule) > meanInterval(oldSchedule):
		lose(fmt.Sprintf("it takes snapshots less often, by the schedule %q in place of %q", newSchedule, oldSchedule))
	}
	if newRetention < oldRetention && !wanted.Disabled {
		lose(fmt.Sprintf("it keeps %d scheduled snapshots in place of %d, and older ones are deleted", newRetention, oldRetention))
	}
	switch old, next := applied.S3, wanted.S3; {
	case old == nil:
	case next == nil:
		lose("its snapshots are no longer copied to the bucket " + old.Bucket)
	case next.Endpoint != old.Endpoint || next.Bucket != old.Bucket || next.Folder != old.Folder:
		lose("its snapshots go to another place, and those in the bucket " + old.Bucket + " are no longer listed")
	}
	return actions
}

// meanInterval is the average time between the runs of a schedule, or zero for one that is not valid.
func meanInterval(text string) time.Duration {
	const runs = 24
	schedule, err := snapshot.ParseSchedule(text)
	if err != nil {
		return 0
	}
	// Any fixed start will do, so that a plan does not change with the time of day.
	first := schedule.Next(time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC))
	last := first
	for range runs {
		last = schedule.Next(last)
	}
	return last.Sub(first) / runs
}
