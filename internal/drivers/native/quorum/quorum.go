// Package quorum decides the next change to etcd's membership. Every guard
// judges the cluster that would result, not the one that is.
package quorum

import (
	"fmt"
	"slices"
	"strings"
)

// Seat is a machine's place in etcd.
type Seat int

// The seats.
const (
	Outside Seat = iota
	Learner
	Voter
)

// Member is a machine that is in etcd, or should be.
type Member struct {
	Name   string
	Seat   Seat
	Leader bool
	// Up means for a voter that it serves reads, for a learner that it answers,
	// and for one outside that its machine is ready to start etcd.
	Up bool
	// Leave means that it should be out.
	Leave bool
	// Blocked, if set, is what its own change must wait for outside etcd. It then takes no turn from the others,
	// since their changes may be what it waits for.
	Blocked string
}

// Action is a change to etcd's membership.
type Action string

// The actions.
const (
	None       Action = ""
	AddLearner Action = "add"
	Promote    Action = "promote"
	// MoveLeader makes the step's member the leader.
	MoveLeader Action = "move-leader"
	Remove     Action = "remove"
)

// Step is what to do next.
type Step struct {
	Action Action
	Member string
	// Waits says what each member that is not where it should be waits for.
	Waits map[string]string
}

// Majority is how many of so many voters must be up.
func Majority(voters int) int { return voters/2 + 1 }

func count(members []Member, without string) (voters, up int, down []string) {
	for _, m := range members {
		if m.Seat != Voter || m.Name == without {
			continue
		}
		if voters++; m.Up {
			up++
		} else {
			down = append(down, m.Name)
		}
	}
	return voters, up, down
}

// Holds reports whether a majority of the voters is up.
func Holds(members []Member) bool {
	voters, up, _ := count(members, "")
	return up >= Majority(voters)
}

// Down names the voters that are not up.
func Down(members []Member) []string {
	_, _, down := count(members, "")
	return down
}

// RefuseRemoval says what the removal of a member must wait for, or "" if it is safe.
func RefuseRemoval(members []Member, name string) string {
	voters, up, down := count(members, name)
	switch {
	case !Holds(members):
		return "etcd to have a quorum again"
	case voters == 0:
		return "another etcd member: it is the last one, and the cluster's data would go with it"
	case up < Majority(voters):
		return fmt.Sprintf("%s to recover or be deleted: without it etcd would lose quorum, with %d of %d members up", strings.Join(down, ", "), up, voters)
	}
	return ""
}

// Next returns one step: etcd takes one change at a time, and one learner.
func Next(members []Member) Step {
	step := Step{Waits: map[string]string{}}
	take := func(m Member, action Action, target, what string) {
		switch {
		case m.Blocked != "":
			step.Waits[m.Name] = m.Blocked
		case step.Action != None:
			step.Waits[m.Name] = "its turn to change etcd's membership"
		default:
			step.Action, step.Member, step.Waits[m.Name] = action, target, what
		}
	}
	// Removals go first, those that are down before the rest, since etcd adds nobody while a member is down.
	for _, up := range []bool{false, true} {
		for _, m := range members {
			if !m.Leave || m.Seat == Outside || m.Up != up {
				continue
			}
			switch refusal := RefuseRemoval(members, m.Name); {
			case refusal != "":
				step.Waits[m.Name] = refusal
			case m.Leader && m.Up:
				take(m, MoveLeader, successor(members, m.Name), "etcd's leadership to move")
			default:
				take(m, Remove, m.Name, "its removal from etcd")
			}
		}
	}
	down := Down(members)
	learner := slices.IndexFunc(members, func(m Member) bool { return m.Seat == Learner })
	for _, m := range members {
		switch {
		case m.Leave || m.Seat == Voter:
		case !Holds(members):
			step.Waits[m.Name] = "etcd to have a quorum"
		case !m.Up:
			step.Waits[m.Name] = "its etcd to start"
		case m.Seat == Learner:
			take(m, Promote, m.Name, "its etcd learner to catch up")
		case learner >= 0:
			step.Waits[m.Name] = "the etcd learner " + members[learner].Name + " to be promoted"
		case len(down) > 0:
			// It is asked all the same: etcd may hear from a member whose agent does not answer.
			take(m, AddLearner, m.Name, "etcd to take it as a learner, which it refuses while "+strings.Join(down, ", ")+" is down")
		default:
			take(m, AddLearner, m.Name, "etcd to take it as a learner")
		}
	}
	return step
}

// successor prefers a voter that stays. RefuseRemoval has made sure that one is up.
func successor(members []Member, leader string) (name string) {
	for _, m := range members {
		if m.Seat == Voter && m.Up && m.Name != leader && (name == "" || !m.Leave) {
			name = m.Name
		}
	}
	return name
}
