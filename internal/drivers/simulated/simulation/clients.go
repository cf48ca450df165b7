package simulation

import (
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/drivers"
)

// Over returns clients that answer for the simulated clusters, and pass all other clusters on to others.
func (w *World) Over(others workload.Clients) workload.Clients { return clients{others, w} }

type clients struct {
	workload.Clients
	world *World
}

func (c clients) Get(cluster drivers.Ref, kubeconfig []byte) (workload.Client, error) {
	if client, simulated := c.world.Workload(cluster); simulated {
		return client, nil
	}
	return c.Clients.Get(cluster, kubeconfig)
}

func (c clients) WatchNodes(changed func(cluster drivers.Ref, node string)) {
	c.Clients.WatchNodes(changed)
	c.world.WatchNodes(changed)
}

// WatchNodes calls changed for each change to a simulated Node.
func (w *World) WatchNodes(changed func(cluster drivers.Ref, node string)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchers = append(w.watchers, changed)
}

// Workload returns the client of a simulated cluster, or false for any other.
func (w *World) Workload(cluster drivers.Ref) (workload.Client, bool) {
	simulated := false
	_ = w.View(cluster, func(c *Cluster) error {
		simulated = c.Hosted || c.Etcd.Foundings > 0
		return nil
	})
	return api{w, cluster}, simulated
}
