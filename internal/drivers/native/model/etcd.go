package model

import (
	"slices"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Membership is etcd's member list, as a healthy member has just given it.
type Membership struct {
	// Through is the machine that changes are sent to.
	Through *Node
	// Members and IDs go by Node.Key, or by peer URL for a member that no machine has.
	Members []quorum.Member
	IDs     map[string]uint64
}

// MembershipOf matches etcd's members with the machines. It returns nil if no member has a quorum.
func MembershipOf(nodes Nodes) *Membership {
	view := &Membership{IDs: map[string]uint64{}}
	for _, n := range nodes {
		if n.EtcdUp() && (view.Through == nil || view.Through.Leaving()) {
			view.Through = n
		}
	}
	if view.Through == nil {
		return nil
	}
	listed := slices.Clone(view.Through.Etcd.Members)
	// A lost machine comes first, so that it is the one matched with an address that a new machine has taken over.
	lost := nodes.WithRole(v1.RoleEtcd).Where((*Node).Lost)
	for _, n := range slices.Concat(lost, nodes.Present(v1.RoleEtcd)) {
		canStart := n.Status != nil && !n.Booting && !n.Member.Hold && !n.Member.Leaving && !n.Status.HasEtcdData
		member := quorum.Member{Name: n.Key(), Leave: n.Gone || n.Member.Drained, Up: canStart}
		if i := slices.IndexFunc(listed, func(m agentapi.EtcdMember) bool { return m.PeerURL == nodeconfig.PeerURL(n.Address) }); i >= 0 {
			member.Leader = listed[i].ID == view.Through.Etcd.LeaderID
			member.Seat, member.Up = quorum.Voter, n.EtcdUp()
			if listed[i].Learner {
				member.Seat, member.Up = quorum.Learner, n.Etcd != nil
			}
			view.IDs[member.Name] = listed[i].ID
			listed = slices.Delete(listed, i, i+1)
		}
		view.Members = append(view.Members, member)
	}
	// A learner that no machine has is left over from an interrupted join. A voter that none has is not Slipway's to remove.
	for _, stray := range listed {
		member := quorum.Member{Name: stray.PeerURL, Seat: quorum.Voter}
		if stray.Learner {
			member.Seat, member.Leave = quorum.Learner, true
		}
		view.IDs[member.Name] = stray.ID
		view.Members = append(view.Members, member)
	}
	return view
}

// Seat returns a machine's place in etcd. Without a membership every machine is outside.
func (v *Membership) Seat(n *Node) quorum.Seat {
	if v == nil {
		return quorum.Outside
	}
	if i := slices.IndexFunc(v.Members, func(m quorum.Member) bool { return m.Name == n.Key() }); i >= 0 {
		return v.Members[i].Seat
	}
	return quorum.Outside
}

// EtcdRole returns the role that a machine's etcd member has reported, or "".
func EtcdRole(n *Node) v1.EtcdRole {
	switch {
	case n.Etcd == nil:
		return ""
	case n.Etcd.Learner:
		return v1.EtcdLearner
	case n.Etcd.LeaderID == n.Etcd.MemberID:
		return v1.EtcdLeader
	}
	return v1.EtcdVoter
}
