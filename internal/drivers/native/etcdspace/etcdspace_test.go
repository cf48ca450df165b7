package etcdspace

import (
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	mib   = 1 << 20
	quota = 1000 * mib
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// three returns healthy members of which the first leads.
func three(size, inUse int64) []Member {
	var members []Member
	for _, name := range []string{"a", "b", "c"} {
		members = append(members, Member{Name: name, Leader: name == "a", Healthy: true, Size: size, InUse: inUse, Quota: quota, FreeDisk: 10 * quota, Revision: 7})
	}
	return members
}

func with(members []Member, names string, change func(*Member)) []Member {
	for i := range members {
		if strings.Contains(names, members[i].Name) {
			change(&members[i])
		}
	}
	return members
}

func oldAgent(m *Member)    { m.InUse, m.Revision = 0, 0 }
func raisedQuota(m *Member) { m.Quota *= 2 }
func down(m *Member)        { *m = Member{Name: m.Name} }
func fullDisk(m *Member)    { m.FreeDisk = 0 }

func TestStepsComeInOrderAndOnlyWhenTheyAreSafeAndUseful(t *testing.T) {
	exhausted := func(ago time.Duration, revision int64) Record {
		return Record{Alarm: true, Exhausted: true, Started: now.Add(-ago - time.Second), Ended: now.Add(-ago), Revision: revision}
	}
	for name, c := range map[string]struct {
		cluster Cluster
		record  Record
		// live is what a compaction leaves in use.
		live int64
		want string
	}{
		"deleted objects are reclaimed": {
			Cluster{Members: three(quota, quota), NoSpace: true}, Record{}, 100 * mib, "compact a, defragment b, defragment c, defragment a, disarm a",
		},
		"live objects keep the alarm": {
			Cluster{Members: three(quota, quota), NoSpace: true}, Record{}, quota, "compact a, defragment b, defragment c, defragment a",
		},
		"a raised quota is enough":           {Cluster{Members: with(three(quota, quota), "abc", raisedQuota), NoSpace: true}, exhausted(0, 7), quota, "disarm a"},
		"one member still has the old quota": {Cluster{Members: with(three(quota, quota), "ab", raisedQuota), NoSpace: true}, exhausted(0, 7), quota, ""},
		"the quota is switched off": {
			Cluster{Members: with(three(quota, quota), "abc", func(m *Member) { m.Quota = -1 }), NoSpace: true}, exhausted(0, 7), quota, "disarm a",
		},
		"the quota is not known": {
			Cluster{Members: with(three(mib, mib), "c", func(m *Member) { m.Quota = 0 }), NoSpace: true}, exhausted(0, 7), mib, "",
		},
		"old agents are not asked to compact": {
			Cluster{Members: with(three(quota, quota), "abc", oldAgent), NoSpace: true}, Record{}, 100 * mib, "defragment b, defragment c, defragment a, disarm a",
		},
		"a member is down":                  {Cluster{Members: with(three(quota, mib), "c", down), NoSpace: true}, Record{}, mib, ""},
		"a member goes down in a round":     {Cluster{Members: with(three(quota/2, mib), "b", down)}, Record{Started: now, Defragmented: []string{"b"}}, mib, ""},
		"the members that answer have room": {Cluster{Members: with(three(mib, mib), "a", down), NoSpace: true}, Record{}, mib, "disarm b"},
		"another alarm stands":              {Cluster{Members: three(mib, mib), NoSpace: true, OtherAlarm: true}, Record{}, mib, ""},
		"a disk has no room for the copy": {
			Cluster{Members: with(three(quota, quota), "b", fullDisk), NoSpace: true}, Record{}, 100 * mib, "compact a, defragment c, defragment a",
		},
		"objects were deleted since the round": {
			Cluster{Members: three(quota, quota), NoSpace: true}, exhausted(time.Minute, 6), 100 * mib,
			"compact a, defragment b, defragment c, defragment a, disarm a",
		},
		"the round has only just ended":       {Cluster{Members: three(quota, quota), NoSpace: true}, exhausted(time.Second, 6), 100 * mib, ""},
		"nothing has changed since the round": {Cluster{Members: three(quota, quota), NoSpace: true}, exhausted(time.Minute, 7), quota, ""},
		"half of the file is free":            {Cluster{Members: three(400*mib, 200*mib)}, Record{}, 200 * mib, "defragment b, defragment c, defragment a"},
		"that waits for a window":             {Cluster{Members: three(400*mib, 200*mib), Postpone: true}, Record{}, 200 * mib, ""},
		"that was done a moment ago":          {Cluster{Members: three(400*mib, 200*mib)}, Record{Ended: now.Add(-time.Minute)}, 200 * mib, ""},
		"a small file is left alone":          {Cluster{Members: three(50*mib, mib)}, Record{}, mib, ""},
		"a file near the quota does not wait": {
			Cluster{Members: three(850*mib, 700*mib), Postpone: true}, Record{}, 700 * mib, "defragment b, defragment c, defragment a",
		},
		"a full file has nothing to give": {Cluster{Members: three(850*mib, 840*mib)}, Record{}, 840 * mib, ""},
		"old agents near the quota": {
			Cluster{Members: with(three(850*mib, 0), "abc", oldAgent)}, Record{}, 840 * mib, "defragment b, defragment c, defragment a",
		},
		"old agents far from the quota": {Cluster{Members: with(three(500*mib, 0), "abc", oldAgent)}, Record{}, mib, ""},
	} {
		var steps []string
		record := c.record.WithAlarm(c.cluster.NoSpace)
		for step := Next(c.cluster, record, now); step.Action != None && len(steps) < 10; step = Next(c.cluster, record, now) {
			record = record.After(step, now)
			switch step.Action {
			case Defragment:
				with(c.cluster.Members, step.Member.Name, func(m *Member) { m.Size = c.live })
			case Disarm:
				c.cluster.NoSpace = false
			}
			if !slices.Contains([]Action{StartRound, EndRound}, step.Action) {
				steps = append(steps, string(step.Action)+" "+step.Member.Name)
			}
		}
		if got := strings.Join(steps, ", "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAFailedRoundIsTriedAgainAfterAPause(t *testing.T) {
	full := Cluster{Members: three(quota, quota), NoSpace: true}
	record := Record{Alarm: true, Started: now, Revision: 7}.AfterFailure("the connection was reset", now)
	if step := Next(full, record, now); step.Action != None {
		t.Errorf("at once: %+v", step)
	}
	if step := Next(full, record, now.Add(minPause)); step.Action != StartRound {
		t.Errorf("after the pause: %+v", step)
	}
}
