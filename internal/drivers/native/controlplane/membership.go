package controlplane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// ChangeMembership records etcd's membership in the cluster, and makes at most one change to it.
func ChangeMembership(ctx context.Context, c *model.Cluster) (out model.Outcome) {
	c.Etcd = model.MembershipOf(c.Nodes)
	view := c.Etcd
	if view == nil {
		awaitQuorum(c)
		return out
	}
	c.State.EtcdID = view.Through.Etcd.ClusterID
	for i, member := range view.Members {
		if n := withKey(c.Nodes, member.Name); n != nil {
			view.Members[i].Blocked = membershipObstacle(c, n)
		}
	}
	step := quorum.Next(view.Members)
	for _, n := range c.Nodes.WithRole(v1.RoleEtcd) {
		switch seat := view.Seat(n); {
		case seat == quorum.Voter:
			n.EtcdVoted = true
		case seat == quorum.Learner && (n.EtcdPeers == "" || n.Status != nil && !n.Status.HasEtcdData):
			// etcd starts only with a list of exactly the present members, and one may have been removed since it was added.
			n.EtcdPeers = initialCluster(view.Through.Etcd.Members, n)
		case seat == quorum.Outside && n.EtcdVoted && !n.Leaving():
			n.Fail(errors.New("etcd no longer has it as a member, and a removed member's data cannot be used again, so the machine must be replaced"))
		}
		if what := step.Waits[n.Key()]; what != "" && !n.Gone && (!n.Member.Lost || n.Member.Drained) {
			n.EtcdWait = what
		}
	}
	if step.Action == quorum.None {
		return out
	}
	return applyMembershipStep(ctx, c, step)
}

func awaitQuorum(c *model.Cluster) {
	for _, n := range c.Nodes.WithRole(v1.RoleEtcd) {
		switch {
		case c.New():
			if n.Member.ID != c.State.Founder && !n.Leaving() {
				n.Wait("the first etcd member to start")
			}
		case !n.EtcdVoted || n.Member.Drained:
			n.Wait("etcd to have a quorum")
		}
	}
}

// withKey returns the node with a key, or nil for a member that no machine has.
func withKey(nodes model.Nodes, key string) *model.Node {
	return nodes.First(func(n *model.Node) bool { return n.Key() == key })
}

// membershipObstacle says what, apart from etcd's own rules, keeps a machine from joining or leaving it, or returns "".
func membershipObstacle(c *model.Cluster, n *model.Node) string {
	switch {
	case n.Leaving():
		// Its API server stops first, while it still has an etcd in which to remove its endpoint.
		return refuseRetirement(c, n).What
	case n.Member.Hold:
		return "its next try"
	}
	return ""
}

// initialCluster is --initial-cluster for a learner, which etcd lists without a name until it has started.
func initialCluster(members []agentapi.EtcdMember, learner *model.Node) string {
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

func applyMembershipStep(ctx context.Context, c *model.Cluster, step quorum.Step) (out model.Outcome) {
	view := c.Etcd
	request := agentapi.EtcdRequest{MemberID: view.IDs[step.Member]}
	through, subject := view.Through, view.Through
	if n := withKey(c.Nodes, step.Member); n != nil {
		subject = n
	}
	switch step.Action {
	case quorum.AddLearner:
		request = agentapi.EtcdRequest{Action: agentapi.EtcdAddLearner, PeerURL: nodeconfig.PeerURL(subject.Address)}
	case quorum.Promote:
		request.Action = agentapi.EtcdPromote
	case quorum.MoveLeader:
		request.Action = agentapi.EtcdMoveLeader
		leader := c.Nodes.First(func(n *model.Node) bool { return view.IDs[n.Key()] == view.Through.Etcd.LeaderID })
		through, subject = leader, leader
	case quorum.Remove:
		request.Action = agentapi.EtcdRemove
		// A member that removes itself may stop before it has answered.
		other := c.Nodes.First(func(n *model.Node) bool { return n != subject && n.EtcdUp() })
		if through == subject && other != nil {
			through = other
		}
	}
	_, err := through.Conn.Etcd(ctx, request)
	switch {
	case errors.Is(err, agentapi.ErrEtcdNotYet):
	case err != nil && subject.Gone:
		out.Wait(fmt.Sprintf("etcd to remove %s: %v", subject.Key(), err))
	case err != nil && subject.Leaving():
		subject.Wait("its removal from etcd: " + err.Error())
	case err != nil:
		subject.Fail(err)
	default:
		out.Advanced = true
	}
	return out
}
