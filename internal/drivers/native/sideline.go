package native

import (
	"slices"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Agents of the first release keep their connections to an API server that answers its check with an error, and leave
// it running when its etcd member has failed. They do close the connections to a backend that leaves their node config,
// and that restarts nothing. So the engine takes such an API server out of every node's balancer until it has recovered.

// shouldSideline reports whether a machine's API server is to be left out of the nodes' balancers.
func shouldSideline(n *node, all []*node) bool {
	api := n.process(nodeconfig.APIServer)
	alternative := slices.ContainsFunc(all, func(other *node) bool {
		return other != n && other.staying() && other.process(nodeconfig.APIServer).Healthy
	})
	switch {
	case api.Healthy || !alternative:
		return false
	case n.Sidelined:
		return true
	case n.status == nil || n.status.SuspendsAPIServer || !n.has(v1.RoleEtcd) || !n.staying():
		return false
	case n.Shape == restarting:
		// The change that restarts it either works or is rolled back.
		return false
	}
	etcdWorks := n.process(nodeconfig.Etcd).Healthy || n.etcd != nil && n.etcd.Healthy
	return api.PID != 0 && !etcdWorks
}

// sideliningDue reports whether sideline would change anything.
func sideliningDue(nodes []*node) bool {
	return slices.ContainsFunc(nodes, func(n *node) bool { return n.core() && n.Sidelined != shouldSideline(n, nodes) })
}

// sideline ends the step if it changes anything, since what node configs are made from is stored before a node hears of it.
func (c *cluster) sideline() (changed bool) {
	for _, n := range c.where((*node).core) {
		wanted := shouldSideline(n, c.nodes)
		if wanted == n.Sidelined {
			continue
		}
		n.Sidelined, changed = wanted, true
		if wanted {
			message := "the etcd member of machine " + n.Name + " has failed, so the nodes stop using its API server"
			c.told.Events = append(c.told.Events, drivers.Event{Reason: "APIServerSidelined", Message: message, Warning: true})
		}
	}
	if changed {
		c.next("the nodes to learn which API servers work")
	}
	return changed
}
