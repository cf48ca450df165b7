package rollout_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/drivers/rollout"
)

// member is a control-plane machine as it is, and as the ControlPlane last heard of it.
type member struct {
	quorum.Member
	template int
	seen     rollout.Member
}

type planeWorld struct {
	random             *rand.Rand
	replicas, template int
	paused             bool
	members            []*member
	made               int
}

func (w *planeWorld) add(seat quorum.Seat) *member {
	w.made++
	m := &member{Member: quorum.Member{Name: fmt.Sprint("m", w.made), Seat: seat, Up: true}, template: w.template}
	m.seen.Name, m.seen.Created = m.Name, time.Unix(int64(w.made), 0)
	w.members = append(w.members, m)
	return m
}

func (w *planeWorld) find(name string) *member {
	return w.members[slices.IndexFunc(w.members, func(m *member) bool { return m.Name == name })]
}

// report is the only way that the ControlPlane learns anything, so its reads are stale.
func (m *member) report() {
	m.seen.Voter, m.seen.Healthy, m.seen.Leader, m.seen.Condemned = m.Seat == quorum.Voter, m.Seat == quorum.Voter && m.Up, m.Leader, ""
	m.seen.Confirmed, m.seen.Up = m.seen.Voter, m.seen.Healthy
	if !m.Up {
		m.seen.Condemned = "it is down"
	}
}

func (w *planeWorld) controller() {
	plane := rollout.ControlPlane{Replicas: w.replicas, Etcd: true, Initialized: true}
	for _, m := range w.members {
		m.seen.Outdated = m.template != w.template
		plane.Members = append(plane.Members, m.seen)
	}
	switch move := rollout.NextMove(plane); {
	case w.paused:
	case move.Delete != "":
		w.find(move.Delete).seen.Deleting = true
	case move.Create > 0:
		w.add(quorum.Outside)
	}
}

// votes counts for itself, and not by the package under test.
func (w *planeWorld) votes(without *member) (quorate bool) {
	margin := 0
	for _, m := range w.members {
		if m.Seat == quorum.Voter {
			margin += map[bool]int{true: 1, false: -1}[m.Up && m != without]
		}
	}
	return margin > 0
}

func (w *planeWorld) engine() error {
	w.members = slices.DeleteFunc(w.members, func(m *member) bool { return m.Leave && m.Seat == quorum.Outside })
	var view []quorum.Member
	for _, m := range w.members {
		view = append(view, m.Member)
	}
	step := quorum.Next(view)
	if step.Action == quorum.None {
		return nil
	}
	switch m := w.find(step.Member); {
	case step.Action == quorum.AddLearner && m.Seat == quorum.Outside &&
		!slices.ContainsFunc(view, func(o quorum.Member) bool { return o.Seat == quorum.Learner }):
		m.Seat = quorum.Learner
	case step.Action == quorum.Promote && m.Seat == quorum.Learner && m.Up:
		m.Seat = quorum.Voter
	case step.Action == quorum.MoveLeader && m.Seat == quorum.Voter && m.Up:
		w.lead(m)
	case step.Action == quorum.Remove && m.Leave && !m.Leader:
		m.Seat = quorum.Outside
	default:
		return fmt.Errorf("%+v is no step to take in %+v", step, view)
	}
	if !w.votes(nil) {
		return fmt.Errorf("%+v cost the quorum of %+v", step, view)
	}
	return nil
}

func (w *planeWorld) lead(leader *member) {
	for _, m := range w.members {
		m.Leader = m == leader
	}
}

func (w *planeWorld) step() error {
	m := w.members[w.random.IntN(len(w.members))]
	switch roll := w.random.IntN(200); {
	case roll < 3:
		w.replicas = 1 + 2*w.random.IntN(3)
	case roll < 6:
		w.template++
	case roll < 8:
		w.paused = !w.paused
	case roll < 11:
		m.seen.Deleting = true
	case roll < 16 && w.votes(m):
		if m.Up = false; m.Leader {
			w.lead(w.members[slices.IndexFunc(w.members, func(o *member) bool { return o.Up && o.Seat == quorum.Voter })])
		}
	case roll < 60:
		w.controller()
	case roll < 110:
		return w.engine()
	case roll < 140:
		m.Leave = m.seen.Deleting
	default:
		m.report()
	}
	return nil
}

func TestRandomHistoriesOfAControlPlaneKeepQuorumAndConverge(t *testing.T) {
	for seed := range uint64(histories) {
		w := &planeWorld{random: rand.New(rand.NewPCG(seed, 2)), replicas: 1}
		w.lead(w.add(quorum.Voter))
		for range 400 {
			if err := w.step(); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			if active := slices.DeleteFunc(slices.Clone(w.members), func(m *member) bool { return m.seen.Deleting }); len(active) > 6 {
				t.Fatalf("seed %d: %d machines", seed, len(active))
			}
		}
		w.paused = false
		for range 100 {
			for _, m := range w.members {
				m.Leave = m.seen.Deleting
				m.report()
			}
			if w.controller(); w.engine() != nil {
				t.Fatalf("seed %d: the engine failed", seed)
			}
		}
		if len(w.members) != w.replicas ||
			slices.ContainsFunc(w.members, func(m *member) bool { return !m.Up || m.Leave || m.Seat != quorum.Voter || m.template != w.template }) {
			for _, m := range w.members {
				t.Logf("%+v", *m)
			}
			t.Fatalf("seed %d: no convergence on %d of template %d", seed, w.replicas, w.template)
		}
	}
}
