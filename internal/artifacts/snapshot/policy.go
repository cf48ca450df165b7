package snapshot

import (
	"cmp"
	"math"
	"slices"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	// keptFromUpgrades is how many pre-upgrade snapshots are kept.
	keptFromUpgrades = 3
	// longestFollowerDelay bounds FollowerDelay.
	longestFollowerDelay = 5 * time.Minute
)

// Policy says when a cluster takes snapshots, and which of them each machine and the bucket keep.
type Policy struct {
	// Schedule is empty if scheduled snapshots are disabled.
	Schedule  string
	Retention int
}

// PolicyOf applies the defaults to a Cluster's spec.snapshots.
func PolicyOf(spec v1.Snapshots) Policy {
	policy := Policy{Retention: int(cmp.Or(spec.Retention, DefaultRetention))}
	if !spec.Disabled {
		policy.Schedule = portableSchedule(cmp.Or(spec.Schedule, DefaultSchedule))
	}
	return policy
}

// keeps says how many snapshots with a trigger are kept. Disabling the schedule deletes none.
func (p Policy) keeps(trigger string) int {
	switch {
	case trigger == Scheduled && p.Schedule != "":
		return max(p.Retention, 1)
	case trigger == Upgrade:
		return keptFromUpgrades
	default:
		return math.MaxInt
	}
}

// Expires reports whether snapshots with a trigger are subject to retention.
func (p Policy) Expires(trigger string) bool { return p.keeps(trigger) != math.MaxInt }

// Surplus names the snapshots with a trigger that a machine or a bucket holds beyond the retention.
func (p Policy) Surplus(held []Manifest, clusterID, trigger string) []string {
	return Surplus(held, clusterID, trigger, p.keeps(trigger))
}

// Lacks reports whether a machine or a bucket that holds some of a cluster's snapshots should get a copy of m.
// It should not if it already has one, or if its retention would delete the copy again.
func (p Policy) Lacks(held []Manifest, m Manifest) bool {
	if slices.ContainsFunc(held, m.isCopiedAs) {
		return false
	}
	// previous and next are the snapshots with the same trigger that are closest to m in time.
	var previous, next Manifest
	newer := 0
	for _, other := range held {
		switch {
		case other.Trigger != m.Trigger:
		case !other.TakenAt.Before(m.TakenAt):
			newer++
			if newer == 1 || other.TakenAt.Before(next.TakenAt) {
				next = other
			}
		case other.TakenAt.After(previous.TakenAt):
			previous = other
		}
	}
	return newer < p.keeps(m.Trigger) && !p.sameRun(previous, m) && !p.sameRun(m, next)
}

func (m Manifest) isCopiedAs(other Manifest) bool {
	return m.SHA256 == other.SHA256 && (other.Name == m.Name || other.Name == m.AlternateName())
}

// sameRun reports whether two members each took a snapshot for the same scheduled run, as they do while no server copies
// the leader's snapshot to them. The two count as one, because copying both would push older runs out of the retention.
func (p Policy) sameRun(earlier, later Manifest) bool {
	if earlier.Trigger != Scheduled || later.Trigger != Scheduled || earlier.Machine == later.Machine {
		return false
	}
	next, err := p.Next(earlier.TakenAt)
	return err == nil && later.TakenAt.Sub(earlier.TakenAt) < next.Sub(earlier.TakenAt)/2
}

// Next returns the first scheduled time after the given one.
func (p Policy) Next(after time.Time) (time.Time, error) {
	schedule, err := ParseSchedule(p.Schedule)
	if err != nil {
		return time.Time{}, err
	}
	return schedule.Next(after.UTC()), nil
}

// FollowerDelay is how long an etcd follower waits for a copy of a due snapshot before it takes its own.
func (p Policy) FollowerDelay(due time.Time) time.Duration {
	next, err := p.Next(due)
	if err != nil {
		return 0
	}
	return min(next.Sub(due)/4, longestFollowerDelay)
}

// NewestScheduled returns the newest scheduled snapshot, or the zero Manifest if there is none.
func NewestScheduled(all []Manifest) (newest Manifest) {
	for _, m := range all {
		if m.Trigger == Scheduled && m.TakenAt.After(newest.TakenAt) {
			newest = m
		}
	}
	return newest
}

// Named returns the snapshot with a name, if there is one.
func Named(all []Manifest, name string) (Manifest, bool) {
	i := slices.IndexFunc(all, func(m Manifest) bool { return m.Name == name })
	if i < 0 {
		return Manifest{}, false
	}
	return all[i], true
}
