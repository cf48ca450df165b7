package native

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// etcdView is etcd's membership, as a healthy member has just given it.
type etcdView struct {
	// through is the machine that changes are sent to.
	through *node
	members []quorum.Member
	ids     map[string]uint64
}

func (c *cluster) viewEtcd() *etcdView {
	view := &etcdView{ids: map[string]uint64{}}
	for _, n := range c.nodes {
		if n.etcd != nil && n.etcd.Healthy && (view.through == nil || view.through.leaving()) {
			view.through = n
		}
	}
	if view.through == nil {
		return nil
	}
	listed := slices.Clone(view.through.etcd.Members)
	// A machine that is gone comes first for an address that a new one has taken over.
	nodes := c.where(func(n *node) bool { return n.has(v1.RoleEtcd) })
	for _, n := range slices.Concat(c.where(func(n *node) bool { return n.has(v1.RoleEtcd) && n.lost() }), slices.DeleteFunc(nodes, (*node).lost)) {
		member := quorum.Member{Name: n.key(), Leave: n.gone || n.member.Drained, Up: n.status != nil && !n.booting && !n.member.Hold && !n.member.Leaving && !n.status.HasEtcdData}
		if i := slices.IndexFunc(listed, func(m agentapi.EtcdMember) bool { return m.PeerURL == nodeconfig.PeerURL(n.Address) }); i >= 0 {
			member.Seat, member.Up, member.Leader = quorum.Voter, n.etcd != nil && n.etcd.Healthy, listed[i].ID == view.through.etcd.LeaderID
			if listed[i].Learner {
				member.Seat, member.Up = quorum.Learner, n.etcd != nil
			}
			view.ids[member.Name] = listed[i].ID
			listed = slices.Delete(listed, i, i+1)
		}
		view.members = append(view.members, member)
	}
	// A learner that no machine has is left of a join that was cut short. A voter that none has is not Slipway's to remove.
	for _, stray := range listed {
		member := quorum.Member{Name: stray.PeerURL, Seat: quorum.Voter}
		if stray.Learner {
			member.Seat, member.Leave = quorum.Learner, true
		}
		view.ids[member.Name], view.members = stray.ID, append(view.members, member)
	}
	return view
}

// key is a node's name, which one that is gone may share with its successor.
func (n *node) key() string {
	if n.gone {
		return n.Name + " (deleted)"
	}
	return n.Name
}

func (v *etcdView) seat(n *node) quorum.Seat {
	if i := slices.IndexFunc(v.members, func(m quorum.Member) bool { return m.Name == n.key() }); i >= 0 {
		return v.members[i].Seat
	}
	return quorum.Outside
}

// withKey returns the node with a key, or nil for a member that no machine has.
func (c *cluster) withKey(key string) *node {
	if i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.key() == key }); i >= 0 {
		return c.nodes[i]
	}
	return nil
}

// etcdObstacle says what, apart from etcd's own rules, keeps a machine from joining or leaving it, or "".
func (c *cluster) etcdObstacle(n *node) string {
	switch {
	case n.leaving():
		// Its API server goes first, while it still has an etcd to sign off in.
		return c.refuseRetirement(n).what
	case n.member.Hold:
		return "its next try"
	}
	return ""
}

// changeEtcd takes at most one step of etcd's membership.
func (c *cluster) changeEtcd(ctx context.Context) {
	members, view := c.where(func(n *node) bool { return n.has(v1.RoleEtcd) }), c.viewEtcd()
	if c.etcd = view; view == nil {
		for _, n := range members {
			switch {
			case c.state.EtcdID == 0 && !c.request.Initialized:
				if n.member.ID != c.state.Founder && !n.leaving() {
					n.wait("the first etcd member to start")
				}
			case !n.EtcdVoted || n.member.Drained:
				n.wait("etcd to have a quorum")
			}
		}
		return
	}
	c.state.EtcdID = view.through.etcd.ClusterID
	for i, member := range view.members {
		if n := c.withKey(member.Name); n != nil {
			view.members[i].Blocked = c.etcdObstacle(n)
		}
	}
	step := quorum.Next(view.members)
	for _, n := range members {
		switch seat := view.seat(n); {
		case seat == quorum.Voter:
			n.EtcdVoted = true
		case seat == quorum.Learner && (n.EtcdPeers == "" || n.status != nil && !n.status.HasEtcdData):
			// etcd starts only with a list of exactly the present members, and one may have been removed since it was added.
			n.EtcdPeers = peers(view.through.etcd.Members, n)
		case seat == quorum.Outside && n.EtcdVoted && !n.leaving():
			n.fail(errors.New("etcd no longer has it as a member, and a removed member's data cannot be used again, so the machine must be replaced"))
		}
		if what := step.Waits[n.key()]; what != "" && !n.gone && (!n.member.Lost || n.member.Drained) {
			n.etcdWait = what
		}
	}
	if step.Action != quorum.None {
		c.takeEtcdStep(ctx, view, step)
	}
}

// peers is --initial-cluster for a learner, which etcd lists without a name until it has started.
func peers(members []agentapi.EtcdMember, learner *node) string {
	var entries []string
	for _, member := range members {
		if member.PeerURL == nodeconfig.PeerURL(learner.Address) {
			member.Name = learner.Name
		}
		entries = append(entries, member.Name+"="+member.PeerURL)
	}
	slices.Sort(entries)
	return strings.Join(entries, ",")
}

func (c *cluster) takeEtcdStep(ctx context.Context, view *etcdView, step quorum.Step) {
	request, through, subject := agentapi.EtcdRequest{MemberID: view.ids[step.Member]}, view.through, view.through
	if n := c.withKey(step.Member); n != nil {
		subject = n
	}
	switch step.Action {
	case quorum.AddLearner:
		request = agentapi.EtcdRequest{Action: agentapi.EtcdAddLearner, PeerURL: nodeconfig.PeerURL(subject.Address)}
	case quorum.Promote:
		request.Action = agentapi.EtcdPromote
	case quorum.MoveLeader:
		through = c.where(func(n *node) bool { return view.ids[n.key()] == view.through.etcd.LeaderID })[0]
		request.Action, subject = agentapi.EtcdMoveLeader, through
	case quorum.Remove:
		request.Action = agentapi.EtcdRemove
		// A member that removes itself may stop before it has answered.
		if others := c.where(func(n *node) bool { return n != subject && n.etcdUp() }); through == subject && len(others) > 0 {
			through = others[0]
		}
	}
	switch _, err := through.agent.Etcd(ctx, request); {
	case errors.Is(err, agentapi.ErrEtcdNotYet):
	case err != nil && subject.gone:
		c.wait(fmt.Sprintf("etcd to remove %s: %v", subject.key(), err))
	case err != nil && subject.leaving():
		subject.wait("its removal from etcd: " + err.Error())
	case err != nil:
		subject.fail(err)
	default:
		c.hurry = true
	}
}
