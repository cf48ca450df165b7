package controllers

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

// awaitBackends waits until each worker's load balancer has the given number of API servers. It fails if a process has restarted.
func (e *env) awaitBackends(count int) {
	e.T.Helper()
	workers := e.Names("a-w")
	await.Nil(e.T, func() error {
		for _, m := range e.Instances() {
			if m.Restarts > 0 {
				e.T.Fatalf("%d processes have restarted on %s", m.Restarts, m.Ref.Name)
			}
			if backends := m.NodeConfig.Balancers[0].Backends; slices.Contains(workers, m.Ref.Name) && len(backends) != count {
				return fmt.Errorf("%s uses %v", m.Ref.Name, backends)
			}
		}
		return nil
	})
}

func TestOldAgentsAreToldToLeaveAnAPIServerWhoseEtcdHasFailed(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	e.useOldAgents()
	members := e.Names("a-control")
	e.Simulate("a", func(c *simulation.Cluster) { c.Machine(members[0]).BreakEtcd(simulation.EtcdDown) })
	e.Settle()
	e.awaitBackends(2)

	// Without a quorum no API server is better than another, and any two members may be the ones to come back.
	e.Simulate("a", func(c *simulation.Cluster) { c.Machine(members[1]).BreakEtcd(simulation.EtcdDown) })
	e.Advance(time.Minute)
	e.awaitBackends(3)

	e.Simulate("a", func(c *simulation.Cluster) { c.Machine(members[0]).Recover() })
	e.Advance(time.Minute)
	e.awaitBackends(2)
	e.Simulate("a", func(c *simulation.Cluster) { c.Machine(members[1]).Recover() })
	e.Advance(time.Minute)
	e.awaitBackends(3)
	e.Await("a", v1.ClusterReady, "")
}
