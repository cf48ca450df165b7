package native

import (
	"slipway.dev/slipway/internal/nodeplan"
	"slipway.dev/slipway/internal/quorum"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// A machine leaves in this order: its snapshots are handed over, the other nodes stop using it, its API server
// stops, it hands on etcd's leadership, it is removed from etcd, and it has left.

// refuseToStop says why a leaving machine must go on serving, or "".
func (c *cluster) refuseToStop(n *node) string {
	if c.state.EtcdID == 0 && !c.request.Initialized {
		return ""
	}
	if n.has(v1.RoleEtcd) && c.etcd == nil {
		return "etcd to have a quorum: no member can be removed without one"
	}
	if n.has(v1.RoleEtcd) && c.etcd.seat(n) != quorum.Outside {
		if refusal := quorum.RefuseRemoval(c.etcd.members, n.key()); refusal != "" {
			return refusal
		}
	}
	if n.snapshotWait != "" {
		return n.snapshotWait
	}
	if n.lost() || !n.joined() {
		return ""
	}
	relief := func(other *node) bool { return !other.leaving() && other.process(nodeplan.APIServer).Healthy }
	if n.has(v1.RoleControlPlane) && !c.some(relief) {
		return "another API server to be ready: it has the last one"
	}
	for _, other := range c.nodes {
		if other.behind() && (n.has(v1.RoleControlPlane) || other.has(v1.RoleControlPlane)) {
			return other.Name + " to stop using it"
		}
	}
	return ""
}

// behind is true of a node that works and has yet to learn which machines serve.
func (n *node) behind() bool {
	if n.plan != nil && n.status != nil && n.status.PlanHash == n.plan.Hash() {
		// It has the plan that names them, although that may not be confirmed yet.
		return false
	}
	return n.joined() && !n.Synced && !n.leaving() && !n.member.Hold && n.healthy()
}

// refuseRetirement says why a leaving machine cannot be taken out of etcd yet, or "".
func (c *cluster) refuseRetirement(n *node) string {
	if refusal := c.refuseToStop(n); refusal != "" {
		return refusal
	}
	if n.process(nodeplan.APIServer).PID != 0 && !n.member.Hold {
		return "its API server to stop"
	}
	return ""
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
		case c.refuseRetirement(n) != "":
			c.holdBack(n, c.refuseRetirement(n))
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
	if n.gone {
		c.wait(n.key() + ": " + what)
	} else {
		n.wait(what)
	}
}
