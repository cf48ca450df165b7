package native

import (
	"slices"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/quorum"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// A machine leaves in this order: its snapshots are handed over, the other nodes stop using it, its API server
// stops, it hands on etcd's leadership, it is removed from etcd, and it has left.

// refuseToStop says why a leaving machine must go on serving.
func (c *cluster) refuseToStop(n *node) obstacle {
	if c.state.EtcdID == 0 && !c.request.Initialized {
		return obstacle{}
	}
	if refusal := c.refuseRemoval(n); refusal.exists() {
		return refusal
	}
	if n.snapshotWait != "" {
		return obstacle{what: n.snapshotWait}
	}
	return stillNeeded(n, c.nodes)
}

// refuseRemoval says why etcd cannot do without a machine.
func (c *cluster) refuseRemoval(n *node) obstacle {
	switch {
	case !n.has(v1.RoleEtcd):
		return obstacle{}
	case c.etcd == nil:
		// Observe explains that.
		return obstacle{what: "etcd to have a quorum: no member can be removed without one"}
	case c.etcd.seat(n) == quorum.Outside:
		return obstacle{}
	}
	what := quorum.RefuseRemoval(c.etcd.members, n.key())
	down := slices.DeleteFunc(quorum.Down(c.etcd.members), func(key string) bool { return key == n.key() })
	switch {
	case what == "":
		return obstacle{}
	case len(down) == 0:
		return lastMember(n, what)
	}
	other := c.withKey(down[0])
	switch {
	case other == nil:
		return foreignMember(down[0], what)
	case other.gone || other.member.Leaving:
		return obstacle{what: what}
	}
	return quorumAtRisk(n, other, what)
}

// stillNeeded says why the other machines cannot do without a leaving one.
func stillNeeded(n *node, all []*node) obstacle {
	serves := n.etcdUp() || n.process(nodeconfig.APIServer).Healthy
	// etcd adds no member while one is down, so a dead one must not wait for its replacement.
	if n.lost() || !n.joined() || n.has(v1.RoleEtcd) && !serves {
		return obstacle{}
	}
	if n.has(v1.RoleControlPlane) && !n.retired() && !canSpare(n, all, nodeconfig.APIServer) {
		return awaitsReplacement(n, "API server")
	}
	if n.has(v1.RoleEtcd) && !n.retired() && !canSpare(n, all, nodeconfig.Etcd) {
		return awaitsReplacement(n, "etcd member")
	}
	for _, other := range all {
		if serves && other.behind() && (n.has(v1.RoleControlPlane) || other.has(v1.RoleControlPlane)) {
			return obstacle{what: other.Name + " to stop using it"}
		}
	}
	return obstacle{}
}

// canSpare reports whether other machines run a process well enough for a leaving one to stop it. One that stays is enough.
// If all are being deleted, the last two wait for a replacement, and the others go first, since it may need their hosts or quota.
func canSpare(n *node, all []*node, process string) bool {
	const keptUntilReplaced = 2
	position, kept := slices.Index(all, n), 0
	for i, other := range all {
		switch {
		case other == n || !other.joined() || !other.process(process).Healthy:
		case other.staying():
			return true
		case i > position || !other.leaving():
			kept++
		}
	}
	return kept >= keptUntilReplaced
}

// retired is true of a control-plane machine that has applied the plan without an API server.
func (n *node) retired() bool {
	return n.has(v1.RoleControlPlane) && n.status != nil && n.status.Applied && n.process(nodeconfig.APIServer).Name == ""
}

// mustSignOff is true while a leaving machine runs an API server that can take itself out of the kubernetes Service.
// Beside a dead etcd member it cannot, and its entry expires.
func (n *node) mustSignOff() bool {
	return n.process(nodeconfig.APIServer).PID != 0 && (n.etcdUp() || !n.has(v1.RoleEtcd))
}

// behind is true of a node that works and has yet to learn which machines serve.
func (n *node) behind() bool {
	if n.plan != nil && n.status != nil && n.status.NodeConfigHash == n.plan.Hash() {
		// It has the plan that names them, although that may not be confirmed yet.
		return false
	}
	return n.joined() && !n.Synced && !n.leaving() && !n.member.Hold && n.healthy()
}

// refuseRetirement says why a leaving machine cannot be taken out of etcd yet.
func (c *cluster) refuseRetirement(n *node) obstacle {
	if refusal := c.refuseToStop(n); refusal.exists() {
		return refusal
	}
	// A machine that has failed to take that plan does not stay for it.
	if n.mustSignOff() && !n.member.Hold {
		return obstacle{what: "its API server to stop"}
	}
	return obstacle{}
}

// dismiss reports the machines that have left, and says what the others that are leaving wait for.
func (c *cluster) dismiss() {
	for _, n := range c.nodes {
		switch {
		case c.state.Restore != nil && n.core() && n.member.Leaving && n.member.ID != c.state.Founder && n.EtcdPeers == "":
			// It is no member of the restored etcd.
			if n.snapshotWait != "" {
				c.holdBack(n, n.snapshotWait)
				continue
			}
		case !n.leaving():
			if n.etcdWait != "" {
				n.wait(n.etcdWait)
			}
			continue
		case !n.gone && !n.member.Drained:
			// The provider's word that an instance is gone does not take it out of etcd; the deletion of its Machine does.
			continue
		case !n.core():
		case c.refuseRetirement(n).exists():
			c.holdBack(n, c.report(c.refuseRetirement(n)))
			continue
		case n.has(v1.RoleEtcd) && c.etcd != nil && c.etcd.seat(n) != quorum.Outside:
			c.holdBack(n, "its removal from etcd")
			continue
		}
		n.outcome.Left, n.outcome.WaitingFor, n.outcome.Err = true, "", nil
	}
	if c.hurry {
		c.progress.RetryAfter = atOnce
	}
}

// holdBack has the engine called again also for a machine that is no longer a member to report on.
func (c *cluster) holdBack(n *node, what string) {
	// A machine that has failed is on hold in the next step, which lets it leave.
	if n.gone || n.outcome.Err != nil {
		c.wait(n.key() + ": " + what)
	} else {
		n.wait(what)
	}
}
