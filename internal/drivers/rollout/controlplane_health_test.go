package rollout_test

import (
	"slices"
	"testing"
	"time"

	"slipway.dev/slipway/internal/drivers/rollout"
)

// remediate runs the health check and the control plane's decision as its controller does.
func remediate(plane rollout.ControlPlane, now time.Time) rollout.Move {
	for _, victim := range rollout.Judge(rollout.Health{Machines: plane.HealthView(), Now: now}).Replace {
		i := slices.IndexFunc(plane.Members, func(m rollout.Member) bool { return m.Name == victim.Name })
		plane.Members[i].Condemned = victim.Reason
	}
	return rollout.NextMove(plane)
}

func TestAControlPlaneJudgesItsMembersByEtcd(t *testing.T) {
	now := time.Now()
	longAgo := now.Add(-time.Hour)
	type trait func(*rollout.Member)
	member := func(name string, traits ...trait) rollout.Member {
		m := rollout.Member{
			Machine: rollout.Machine{Name: name, Created: longAgo, Joined: true, Ready: true, Since: longAgo},
			Healthy: true, Confirmed: true, Voter: true, Up: true,
		}
		for _, apply := range traits {
			apply(&m)
		}
		return m
	}
	leads := func(m *rollout.Member) { m.Leader = true }
	deleted := func(m *rollout.Member) { m.Deleting = true }
	outdated := func(m *rollout.Member) { m.Outdated = true }
	alarmed := func(m *rollout.Member) { m.Healthy = false }
	silent := func(m *rollout.Member) { m.Healthy, m.Up = false, false }
	corrupt := func(m *rollout.Member) { m.Healthy, m.Up, m.FailedSince = false, false, longAgo }
	justCorrupt := func(m *rollout.Member) { m.Healthy, m.Up, m.FailedSince = false, false, now }
	noNode := func(m *rollout.Member) { m.Healthy, m.Ready = false, false }
	unseen := func(m *rollout.Member) { m.Healthy, m.Ready, m.Up, m.Unseen = false, false, false, true }
	outside := func(m *rollout.Member) { *m = rollout.Member{Machine: rollout.Machine{Name: m.Name, Created: longAgo}} }
	deadLearner := func(m *rollout.Member) { corrupt(m); m.Confirmed = false }

	for name, c := range map[string]struct {
		replicas  int
		restoring bool
		members   []rollout.Member
		want      rollout.Move
	}{
		"a corrupt member with a Ready Node goes": {
			replicas: 3, members: []rollout.Member{member("a"), member("b", corrupt), member("c")}, want: rollout.Move{Delete: "b"}},
		"but not before its time-out": {
			replicas: 3, members: []rollout.Member{member("a"), member("b", justCorrupt), member("c")}},
		"one whose agent merely does not answer stays": {
			replicas: 3, members: []rollout.Member{member("a"), member("b", silent), member("c")}},
		"an alarm replaces nothing": {
			replicas: 3, members: []rollout.Member{member("a", alarmed), member("b", alarmed), member("c", alarmed)}},
		"a member without a Node counts for the quorum": {
			replicas: 3, members: []rollout.Member{member("a", noNode), member("b", corrupt), member("c")}, want: rollout.Move{Delete: "b"}},
		"and stays while the quorum rests on it": {
			replicas: 3, members: []rollout.Member{member("a", noNode), member("b", justCorrupt), member("c")}},
		"without a quorum nothing goes": {
			replicas: 3, members: []rollout.Member{member("a", corrupt), member("b", corrupt), member("c")}},
		"a replacement that cannot join holds up no removal": {
			replicas: 3, members: []rollout.Member{member("a", deleted, noNode), member("b", corrupt), member("c"), member("new", outside)},
			want: rollout.Move{Delete: "b"}},
		"a dead learner with a Node is no voter": {
			replicas: 3, members: []rollout.Member{member("a", leads), member("b", deadLearner)}, want: rollout.Move{Delete: "b"}},
		"deleted members with dead API servers still have the data": {
			replicas: 3, members: []rollout.Member{member("a", deleted, alarmed), member("b", deleted, alarmed)}, want: rollout.Move{Create: 1}},
		"a missing machine is added before an unhealthy voter goes": {
			replicas: 3, members: []rollout.Member{member("a", noNode), member("b")}, want: rollout.Move{Create: 1}},
		"the only member stays": {
			replicas: 1, members: []rollout.Member{member("a", noNode)}, want: rollout.Move{Irreplaceable: "a"}},
		"unless the template has changed": {
			replicas: 1, members: []rollout.Member{member("a", noNode, outdated)}, want: rollout.Move{Create: 1}},
		"a restore gives up on a dead machine": {
			replicas: 3, restoring: true, members: []rollout.Member{member("a", unseen), member("b", unseen, corrupt), member("c", unseen)},
			want: rollout.Move{Delete: "b"}},
		"and on no other": {
			replicas: 3, restoring: true, members: []rollout.Member{member("a", noNode), member("b"), member("c")}},
	} {
		got := remediate(rollout.ControlPlane{Replicas: c.replicas, Etcd: true, Initialized: true, Restoring: c.restoring, Members: c.members}, now)
		if c.want.Reason = got.Reason; got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
