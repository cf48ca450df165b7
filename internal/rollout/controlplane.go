package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/quorum"
)

// Member is what decisions know of a control-plane or etcd Machine.
type Member struct {
	Machine
	Outdated bool
	// Healthy is true if it has joined and all that its roles call for works.
	Healthy bool
	// Voter is true if it has joined, and so may count towards etcd's quorum.
	Voter  bool
	Leader bool
	// Condemned is why the health check wants it replaced, or "".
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

// Move is what a ControlPlane does next: make so many machines, delete one, or wait.
type Move struct {
	Create int
	Delete string
	// Held names the machine that would go next, but for the volumes that it holds.
	Held string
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
		if i := slices.IndexFunc(active, func(m Member) bool { return m.Missing }); i >= 0 {
			return Move{Delete: active[i].Name, Reason: "its instance is gone, and the cluster is being restored"}
		} else if surplus < 0 {
			return Move{Create: -surplus, Reason: "the cluster is being restored"}
		}
		return Move{Reason: "the restore"}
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
	held := ""
	for _, m := range unwell {
		// The surge of a roll is given the time to join.
		reason := m.Condemned
		if !m.Voter && m.Outdated || surplus > 0 && (m.Outdated || outdated == 0) {
			reason = "it is unhealthy and no longer wanted"
		}
		if reason != "" && m.HoldsData {
			held = m.Name
		} else if reason != "" && !m.Unseen && plane.Initialized && plane.refuse(m) == "" {
			return Move{Delete: m.Name, Reason: reason}
		}
	}
	leaving := slices.IndexFunc(plane.Members, func(m Member) bool { return m.Deleting })
	switch {
	case len(unwell) > 0 && unwell[0].Condemned != "":
		return Move{Reason: fmt.Sprintf("%s before %s is replaced", cmp.Or(plane.refuse(unwell[0]), "the cluster to be seen"), unwell[0].Name)}
	case len(unwell) > 0:
		return Move{Held: held, Reason: unwell[0].Name + " to be healthy"}
	case surplus < 0 && !plane.Relieved && count(plane.Members, func(m Member) bool { return m.Healthy }) == 0:
		return Move{Reason: "a restore: the cluster has held data, and no member is left that has it"}
	case surplus < 0:
		// This does not wait for a member that is leaving, which may be unable to until it is replaced.
		return Move{Create: 1, Reason: fmt.Sprintf("it has %d of %d machines", len(active), plane.Replicas)}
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

// refuse says what the deletion of a member must wait for, or "".
func (plane ControlPlane) refuse(victim Member) string {
	if !victim.Voter {
		return ""
	}
	if !plane.Etcd {
		if !slices.ContainsFunc(plane.Members, func(m Member) bool { return m.Healthy && m.Name != victim.Name }) {
			return "another API server to be healthy"
		}
		return ""
	}
	var voters []quorum.Member
	for _, m := range plane.Members {
		if m.Voter {
			voters = append(voters, quorum.Member{Name: m.Name, Seat: quorum.Voter, Up: m.Healthy})
		}
	}
	return quorum.RefuseRemoval(voters, victim.Name)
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
