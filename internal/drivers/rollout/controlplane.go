package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/quorum"
)

// Member is what decisions know of a control-plane or etcd Machine.
type Member struct {
	Machine
	Outdated bool
	// Healthy is true if it has joined and all that its roles call for works.
	Healthy bool
	// Confirmed is true once the engine has seen all of that work.
	Confirmed bool
	// Voter is true if it has joined, and so may count towards etcd's quorum.
	Voter bool
	// Up is true if its etcd member answers as a voter, whatever its Node does.
	Up     bool
	Leader bool
	// FailedSince is set while the engine says that a replacement would repair it.
	FailedSince time.Time
	// Condemned is why remediation is to replace it, or "".
	Condemned string
}

// ControlPlane is what decisions know of a ControlPlane.
type ControlPlane struct {
	Replicas int
	// Etcd is true if its machines have that role.
	Etcd bool
	// Initialized is true once the cluster holds data.
	Initialized bool
	// Relieved is true if other machines than its own hold that data.
	Relieved bool
	// Restoring is true while the data comes from a snapshot, so that no quorum counts.
	Restoring bool
	// Hold, if set, is what the replacement of outdated machines waits for.
	Hold    string
	Members []Member
}

// Move is what a ControlPlane does next: create so many machines, delete one, or wait.
type Move struct {
	Create int
	Delete string
	// Held names the machine that would go next, but for the volumes that it holds.
	Held string
	// Irreplaceable names an unhealthy machine that stays because it is the last of its kind.
	Irreplaceable string
	// Reason is why it acts, or what it waits for. It is empty when all is as it should be.
	Reason string
}

// Departures returns the members that are not being deleted, with the one that would go next first.
func Departures(members []Member) []Member {
	active := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.Deleting })
	slices.SortStableFunc(active, func(a, b Member) int {
		return cmp.Or(first(a.Marked, b.Marked), first(a.Outdated, b.Outdated), first(!a.HoldsData, !b.HoldsData),
			cmp.Compare(inZone(active, b.Zone), inZone(active, a.Zone)),
			first(!a.Leader, !b.Leader), a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	return active
}

// NextMove changes one machine at a time, and only while the others can bear it.
// The engine checks the quorum again, on what etcd itself says, before it removes a member.
func NextMove(plane ControlPlane) Move {
	active := Departures(plane.Members)
	outdated := count(active, func(m Member) bool { return m.Outdated })
	surplus := len(active) - plane.Replicas
	if plane.Restoring {
		return restoreMove(active, surplus)
	}
	if !plane.Initialized {
		switch {
		case outdated > 0 || surplus > 0:
			return Move{Delete: active[0].Name, Reason: "it is not wanted, and the cluster holds nothing yet"}
		case surplus < 0:
			return Move{Create: -surplus, Reason: "the cluster is new"}
		}
	}
	unwell := slices.DeleteFunc(slices.Clone(active), func(m Member) bool { return m.Healthy })
	slices.SortStableFunc(unwell, func(a, b Member) int { return first(plane.blocksJoins(a), plane.blocksJoins(b)) })
	mayGrow := !slices.ContainsFunc(unwell, plane.blocksGrowth)
	// This does not wait for a member that is leaving, which may be unable to until it is replaced.
	if surplus < 0 && mayGrow && plane.hasData() {
		return Move{Create: 1, Reason: fmt.Sprintf("it has %d of %d machines", len(active), plane.Replicas)}
	}
	held := ""
	for _, m := range unwell {
		// The surge of a roll is given the time to join.
		reason := m.Condemned
		neverWorked := !m.Voter || !m.Confirmed && !m.Ready
		if neverWorked && m.Outdated || surplus > 0 && (m.Outdated || outdated == 0) {
			reason = "it is unhealthy and no longer wanted"
		}
		if reason != "" && m.HoldsData {
			held = m.Name
		} else if reason != "" && !m.Unseen && plane.Initialized && plane.refuse(m) == "" {
			return Move{Delete: m.Name, Reason: reason}
		}
	}
	leaving := slices.IndexFunc(plane.Members, func(m Member) bool { return m.Deleting })
	// The new template may be what repairs them.
	replaceable := func(m Member) bool { return m.Outdated && !m.Unseen && !m.HoldsData }
	correcting := mayGrow && surplus == 0 && leaving < 0 && count(unwell, replaceable) == len(unwell)
	switch {
	case len(unwell) > 0 && correcting && plane.Hold == "":
		return Move{Create: 1, Reason: unwell[0].Name + " is unhealthy and outdated"}
	case len(unwell) > 0 && unwell[0].Condemned != "":
		move := Move{Reason: fmt.Sprintf("%s before %s is replaced", cmp.Or(plane.refuse(unwell[0]), "the cluster to be seen"), unwell[0].Name)}
		if len(plane.Members) == 1 && unwell[0].Up {
			move.Irreplaceable = unwell[0].Name
		}
		return move
	case len(unwell) > 0:
		return Move{Held: held, Reason: unwell[0].Name + " to be healthy"}
	case surplus < 0:
		return Move{Reason: "a restore: the cluster has held data, and no member is left that has it"}
	case leaving >= 0:
		return Move{Reason: plane.Members[leaving].Name + " to leave"}
	case (surplus > 0 || outdated > 0 && plane.Hold == "") && active[0].HoldsData:
		return Move{Held: active[0].Name, Reason: "the volumes on " + active[0].Name + " to be released"}
	case surplus > 0:
		return Move{Delete: active[0].Name, Reason: fmt.Sprintf("it has %d machines and needs %d", len(active), plane.Replicas)}
	case outdated > 0 && plane.Hold != "":
		return Move{Reason: plane.Hold}
	case outdated > 0:
		return Move{Create: 1, Reason: fmt.Sprintf("%d of its machines are outdated", outdated)}
	}
	return Move{}
}

// restoreMove provides the machines that a restore waits for. No quorum counts.
func restoreMove(active []Member, surplus int) Move {
	for _, m := range active {
		if m.Missing {
			return Move{Delete: m.Name, Reason: "its instance is gone, and the cluster is being restored"}
		}
		if m.Condemned != "" {
			return Move{Delete: m.Name, Reason: m.Condemned + ", and the restore waits for it"}
		}
	}
	if surplus < 0 {
		return Move{Create: -surplus, Reason: "the cluster is being restored"}
	}
	return Move{Reason: "the restore"}
}

// blocksGrowth is true of an unhealthy member beside which no machine is added: one that is still joining, or that would keep it from joining.
func (plane ControlPlane) blocksGrowth(m Member) bool {
	return !m.Confirmed || plane.blocksJoins(m)
}

// hasData reports whether a new machine would find the cluster's data.
func (plane ControlPlane) hasData() bool {
	return plane.Relieved || plane.hasQuorum() || slices.ContainsFunc(plane.Members, func(m Member) bool { return m.Healthy })
}

func (plane ControlPlane) voters() (voters []quorum.Member) {
	for _, m := range plane.Members {
		if m.Voter {
			voters = append(voters, quorum.Member{Name: m.Name, Seat: quorum.Voter, Up: m.Up})
		}
	}
	return voters
}

// hasQuorum goes by etcd: a leader steps down within seconds of losing its quorum.
func (plane ControlPlane) hasQuorum() bool {
	return quorum.Holds(plane.voters()) || slices.ContainsFunc(plane.Members, func(m Member) bool { return m.Leader })
}

// refuse says what the deletion of a member must wait for, or "".
func (plane ControlPlane) refuse(victim Member) string {
	switch {
	case !victim.Voter:
		return ""
	case !plane.Etcd:
		if !slices.ContainsFunc(plane.Members, func(m Member) bool { return m.Healthy && m.Name != victim.Name }) {
			return "another API server to be healthy"
		}
		return ""
	case !victim.Up && plane.hasQuorum():
		// The quorum does not rest on it.
		return ""
	}
	return quorum.RefuseRemoval(plane.voters(), victim.Name)
}

func inZone(members []Member, zone string) int {
	return count(members, func(m Member) bool { return m.Zone == zone })
}

// NextZone returns the zone with the fewest machines that stay, and of those the one with the fewest at all.
func NextZone(zones []string, members []Member) string {
	if len(zones) == 0 {
		return ""
	}
	stay := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.Deleting || m.Outdated })
	return slices.MinFunc(zones, func(a, b string) int {
		return cmp.Or(cmp.Compare(inZone(stay, a), inZone(stay, b)), cmp.Compare(inZone(members, a), inZone(members, b)))
	})
}
