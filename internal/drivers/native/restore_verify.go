package native

import (
	"context"

	"slipway.dev/slipway/internal/kube/health"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// patientProbes is how many of a restore's probes also wait for pods that are starting.
const patientProbes = 2

// awaitEndpoints keeps a restore open until the endpoints from its snapshot have been corrected, and DNS has caught up.
// A restore cannot be rolled back, so one that never gets there ends all the same, with a warning.
func (c *cluster) awaitEndpoints(ctx context.Context, cluster health.Cluster) {
	r, components := c.state.Restore, c.request.Config.Components
	request := c.probeRequest(health.Controllers, health.Endpoints)
	if dns, _ := cluster.DNSStatus(ctx); dns.Available && !components.DNS.Disabled {
		request.Checks = append(request.Checks, health.DNS)
	}
	request.AwaitStartingPods = r.Gate.Failures < patientProbes
	if components.APIServer.Args["advertise-address"] == "" && components.APIServer.Args["endpoint-reconciler-type"] == "" {
		for _, n := range c.serving(v1.RoleControlPlane) {
			request.APIServers = append(request.APIServers, n.Address)
		}
	}
	if machines := c.controlPlane(); len(machines) == 1 {
		request.Leadership = &health.Leadership{Leases: leased, Machine: machines[0].Name, Alone: true}
	}
	verdict, obstacle := health.Retry, health.Failure{Detail: r.Gate.LastFailure}
	if report, ended := c.runner().Run(ctx, "restore "+r.ID, cluster, request); ended {
		verdict, obstacle = r.Gate.Judge(request.Checks, report)
	}
	switch {
	case verdict == health.Retry && obstacle.Detail == "":
		c.wait("the endpoints of its Services to be corrected")
	case verdict == health.Retry:
		c.wait("the endpoints of its Services to be corrected (" + obstacle.Detail + ")")
	case verdict != health.Verified:
		message := "The restore has ended before the cluster passed its health checks: " + obstacle.Detail
		c.told.Events = append(c.told.Events, drivers.Event{Reason: "RestoreUnverified", Message: message, Warning: true})
	}
}
