package controlplane

import (
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Agents of the first release keep their connections to an API server that answers its check with an error, and leave
// it running when its etcd member has failed. They do close the connections to a backend that leaves their node config,
// and that restarts nothing. So the engine takes such an API server out of every node's load balancer until it has recovered.

// shouldSideline reports whether a machine's API server is to be left out of the nodes' load balancers.
func shouldSideline(n *model.Node, all model.Nodes) bool {
	api := n.Process(nodeconfig.APIServer)
	alternative := all.Some(func(other *model.Node) bool {
		return other != n && other.Staying() && other.Process(nodeconfig.APIServer).Healthy
	})
	switch {
	case api.Healthy || !alternative:
		return false
	case n.Sidelined:
		return true
	case n.Status == nil || n.Status.SuspendsAPIServer || !n.Has(v1.RoleEtcd) || !n.Staying():
		return false
	case n.Shape == model.Restarting:
		// The change that restarts it either works or is rolled back.
		return false
	}
	etcdWorks := n.Process(nodeconfig.Etcd).Healthy || n.EtcdUp()
	return api.PID != 0 && !etcdWorks
}

// SidelineDue reports whether Sideline would change anything.
func SidelineDue(nodes model.Nodes) bool {
	return nodes.Some(func(n *model.Node) bool { return n.Core() && n.Sidelined != shouldSideline(n, nodes) })
}

// Sideline ends the step if it changes anything, because what node configs are built from is stored before one is sent.
func Sideline(c *model.Cluster) (out model.Outcome) {
	for _, n := range c.Nodes.Where((*model.Node).Core) {
		wanted := shouldSideline(n, c.Nodes)
		if wanted == n.Sidelined {
			continue
		}
		n.Sidelined = wanted
		if wanted {
			out.Warn("APIServerSidelined", "the etcd member of machine "+n.Name+" has failed, so the nodes stop using its API server")
		}
		out.Advance("the nodes to learn which API servers work")
		out.EndStep = true
	}
	return out
}
