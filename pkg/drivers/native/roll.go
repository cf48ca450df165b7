package native

import (
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/nodeplan"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// restarting is the Shape of a node from when it is sent a plan that restarts
// something until a plan works. No plan has it, so going back takes a turn too.
const restarting = "restarting"

// vital maps a role to the process that the cluster needs it for.
var vital = map[v1.Role]string{v1.RoleEtcd: nodeplan.Etcd, v1.RoleControlPlane: nodeplan.APIServer}

// disrupts is true if a joined node's plan would restart something that works.
func (n *node) disrupts() bool {
	return n.plan != nil && n.joined() && !n.leaving() && n.plan.Shape() != n.Shape
}

// nextToRoll picks the one node whose processes may be restarted, or says what keeps all from it.
func (c *cluster) nextToRoll() (next *node, blocked string) {
	due := c.where((*node).disrupts)
	if i := slices.IndexFunc(due, func(n *node) bool { return n.Shape == restarting || n.status.PlanHash == n.plan.Hash() }); i >= 0 {
		if due[i].status.PlanHash == due[i].plan.Hash() || c.inTheWayOf(due[i]) == nil {
			return due[i], ""
		}
	}
	for _, n := range due {
		if !n.core() && blocked != "" {
			break
		}
		other := c.inTheWayOf(n)
		if other == nil {
			return n, ""
		}
		if blocked == "" {
			blocked = fmt.Sprintf("%s to be healthy before %s is restarted", other.Name, n.Name)
		}
	}
	return nil, blocked
}

// inTheWayOf returns a machine that is down in a role which a restart of the node would weaken
// further. A worker waits for all of them, since it must not get ahead of the control plane.
func (c *cluster) inTheWayOf(n *node) *node {
	for _, other := range c.nodes {
		for role, process := range vital {
			down := other != n && other.has(role) && other.joined() && !other.leaving() && !other.process(process).Healthy
			if down && (!n.core() || n.process(process).Healthy) {
				return other
			}
		}
	}
	return nil
}
