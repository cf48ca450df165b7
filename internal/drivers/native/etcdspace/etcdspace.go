// Package etcdspace decides when etcd is compacted and defragmented, and when its NOSPACE alarm is disarmed.
// It is pure: the native engine carries out the steps.
package etcdspace

import (
	"slices"
	"time"
)

const (
	// WarnPercent is how much of its quota a database may use before Slipway warns.
	WarnPercent = 80
	// headroom is more than etcd's largest request, so that a disarmed etcd takes at least one write.
	headroom = 2 << 20
	// leastGain is the free space for which a database far from its quota is worth defragmenting.
	leastGain = 100 << 20

	routineInterval = time.Hour
	// blindInterval is for members that do not report their free space, where a round may gain nothing.
	blindInterval = 24 * time.Hour
	// Under the alarm, the pause after a round is a multiple of its duration, since a member serves nothing
	// while it is defragmented and someone may be trying to delete objects.
	pauseFactor = 4
	minPause    = 15 * time.Second
	maxPause    = 10 * time.Minute
)

// Member is a voting member of etcd. Of one that is not Healthy, only the name counts.
type Member struct {
	Name    string
	Leader  bool
	Healthy bool
	// Size is that of the database file, which is what the quota limits. InUse is 0 if it is not known.
	Size, InUse int64
	// Quota is negative if there is none, and 0 if it is not known.
	Quota    int64
	FreeDisk int64
	// Revision is 0 if the member's agent cannot compact.
	Revision int64
}

// used is the size that a defragmentation would leave, as far as that is known.
func (m Member) used() int64 {
	if m.InUse > 0 {
		return m.InUse
	}
	return m.Size
}

func (m Member) nearQuota(bytes int64) bool { return m.Quota > 0 && bytes >= m.Quota/100*WarnPercent }

// NearlyFull reports whether the member's data is close to its quota. Free space in the file does not count.
func (m Member) NearlyFull() bool { return m.Healthy && m.nearQuota(m.used()) }

// LacksDisk reports whether the member has no room for the copy that a defragmentation writes.
func (m Member) LacksDisk() bool { return m.Healthy && m.FreeDisk < m.used() }

func (m Member) takesWrites() bool { return m.Quota < 0 || m.Size+headroom < m.Quota }

// Cluster is etcd as its members have just described it. It has a quorum.
type Cluster struct {
	Members []Member
	// NoSpace is true while the NOSPACE alarm stands, and OtherAlarm while another does.
	NoSpace, OtherAlarm bool
	// Postpone puts off a defragmentation that can wait.
	Postpone bool
}

// Find returns the first member that matches.
func (c Cluster) Find(match func(Member) bool) (Member, bool) {
	i := slices.IndexFunc(c.Members, match)
	if i < 0 {
		return Member{}, false
	}
	return c.Members[i], true
}

func (c Cluster) some(match func(Member) bool) bool { return slices.ContainsFunc(c.Members, match) }

// Down reports whether a member is not healthy.
func Down(m Member) bool { return !m.Healthy }

func canCompact(m Member) bool { return m.Healthy && m.Revision != 0 }

// Record is what is stored between steps. A round is a compaction, if the alarm stands, and then a defragmentation of each member.
type Record struct {
	// Alarm is true from when the NOSPACE alarm is seen until it is seen to be gone.
	Alarm bool `json:"alarm,omitempty"`
	// Exhausted is true once a round has ended and left that alarm standing.
	Exhausted bool `json:"exhausted,omitempty"`
	// Started and Ended are of the latest round. Ended is zero while it lasts.
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	// Revision is the one that the round has compacted to.
	Revision int64 `json:"revision,omitempty"`
	// Defragmented names the members that have had their turn in it.
	Defragmented []string `json:"defragmented,omitempty"`
	// Failure is why it ended early.
	Failure string `json:"failure,omitempty"`
}

// InRound reports whether a round has started and not ended.
func (r Record) InRound() bool { return !r.Started.IsZero() && r.Ended.IsZero() }

// Action is something to do about etcd's space.
type Action string

// The actions. StartRound and EndRound change only the Record.
const (
	None       Action = ""
	StartRound Action = "start"
	Compact    Action = "compact"
	Defragment Action = "defragment"
	EndRound   Action = "end"
	Disarm     Action = "disarm"
)

// Step is an action, and the member that it is sent to.
type Step struct {
	Action Action
	Member Member
}

// After returns the record that follows a step which has succeeded.
func (r Record) After(step Step, now time.Time) Record {
	switch step.Action {
	case StartRound:
		return Record{Alarm: r.Alarm, Exhausted: r.Exhausted, Started: now}
	case Compact:
		r.Revision = step.Member.Revision
	case Defragment:
		r.Defragmented = append(slices.Clone(r.Defragmented), step.Member.Name)
	case EndRound:
		r.Ended, r.Defragmented, r.Exhausted = now, nil, r.Alarm
	case Disarm:
		return r.WithAlarm(false)
	}
	return r
}

// WithAlarm returns the record with the alarm as it has just been seen.
func (r Record) WithAlarm(standing bool) Record {
	r.Alarm, r.Exhausted = standing, r.Exhausted && standing
	return r
}

// AfterFailure ends the round, so that the next try waits for its pause.
func (r Record) AfterFailure(cause string, now time.Time) Record {
	r = r.After(Step{Action: EndRound}, now)
	r.Revision, r.Failure = 0, cause
	return r
}

// Next returns the one step to take now.
func Next(c Cluster, r Record, now time.Time) Step {
	through, quorate := c.Find(func(m Member) bool { return m.Healthy })
	// Disarming clears every alarm, and a database that etcd calls corrupt is evidence to keep.
	if !quorate || c.OtherAlarm {
		return Step{}
	}
	full := c.some(func(m Member) bool { return m.Healthy && !m.takesWrites() })
	switch {
	case c.NoSpace && !full:
		return Step{Action: Disarm, Member: through}
	case c.some(Down):
		// A member serves nothing while it is defragmented, so all the others must.
		return Step{}
	case r.InRound():
		return continueRound(c, r)
	case c.NoSpace && retryDue(c, r, now), !c.NoSpace && routineDue(c, r, now):
		return Step{Action: StartRound}
	}
	return Step{}
}

func continueRound(c Cluster, r Record) Step {
	// API servers compact every five minutes, but they start with a write, which the alarm refuses.
	if compactor, ok := c.Find(canCompact); ok && c.NoSpace && r.Revision == 0 {
		return Step{Action: Compact, Member: compactor}
	}
	for _, leader := range []bool{false, true} {
		next, found := c.Find(func(m Member) bool {
			return m.Leader == leader && !slices.Contains(r.Defragmented, m.Name) && !m.LacksDisk()
		})
		if found {
			return Step{Action: Defragment, Member: next}
		}
	}
	return Step{Action: EndRound}
}

// retryDue is for an etcd that is full. Deleting objects still works then, and moves the revision.
func retryDue(c Cluster, r Record, now time.Time) bool {
	pause := min(max(pauseFactor*r.Ended.Sub(r.Started), minPause), maxPause)
	compactor, known := c.Find(canCompact)
	if r.Exhausted && (!known || compactor.Revision == r.Revision) {
		// Little can have changed, but a member may have been given more disk space.
		pause = maxPause
	}
	return now.Sub(r.Ended) >= pause
}

func routineDue(c Cluster, r Record, now time.Time) bool {
	rested := now.Sub(r.Ended)
	return c.some(func(m Member) bool {
		free := m.Size - m.used()
		switch {
		case m.LacksDisk():
			return false
		case m.InUse == 0:
			return m.nearQuota(m.Size) && rested >= blindInterval
		case m.nearQuota(m.Size) && free >= m.Quota/10:
			return rested >= maxPause
		}
		return free >= max(m.Size/2, leastGain) && rested >= routineInterval && !c.Postpone
	})
}
