package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"slipway.dev/slipway/internal/kube/metrics"
)

// Gatherer returns all of a server's metrics. leading returns nil while it stands by.
func Gatherer(leading func() *Controllers) prometheus.Gatherer {
	fleet := prometheus.NewRegistry()
	fleet.MustRegister(metrics.Collector(func() *metrics.Fleet {
		c := leading()
		if c == nil || !c.Working() {
			return nil
		}
		return &metrics.Fleet{Clusters: c.Clusters.List(), Machines: c.Machines.List(), Snapshots: c.EtcdSnapshots.List()}
	}))
	return prometheus.Gatherers{metrics.Registry, fleet}
}
