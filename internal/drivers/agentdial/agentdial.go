// Package agentdial connects to a machine's agent, and through the agent to its cluster's API server, using the machine driver.
package agentdial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/agenthttp"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Modeller is a machine driver that provides an in-process model of the agent, so its machines need no binaries.
type Modeller interface {
	Model(m drivers.Machine) agentapi.Agent
}

// Open returns a machine's agent. Nothing is dialled before the first call.
func Open(driver drivers.MachineDriver, m drivers.Machine, source drivers.AgentSource) (agentapi.Agent, error) {
	switch dialer := driver.(type) {
	case Modeller:
		return dialer.Model(m), nil
	case drivers.AgentDialer:
		// A tenant can write IDs, so a connection is shared only if everything that the driver checks is equal.
		identity := fmt.Sprintf("%p %q %q %q %q", driver, m.Ref, m.ID, m.Cluster, m.Cluster.ID)
		return agenthttp.NewClient(identity, func(ctx context.Context) (net.Conn, error) { return dialer.DialAgent(ctx, m, source) }), nil
	}
	return nil, fmt.Errorf("the machines of the %s driver cannot run Slipway's agent", driver.Info().Name)
}

// headStart is how long to wait for one machine before also dialing the next.
const headStart = time.Second

// API returns a dialer for a cluster's API through its control-plane machines, or nil if their drivers do not support that.
func API(registry *drivers.Registry, machines []*v1.Machine) agenthttp.Dial {
	var joined, others []agenthttp.Dial
	for _, m := range machines {
		driver, _ := registry.MachineDriver(m.Spec.Driver)
		dialer, ok := drivers.As[drivers.APIDialer](driver)
		if !ok || !m.Spec.HasRole(v1.RoleControlPlane) {
			continue
		}
		dial := func(ctx context.Context) (net.Conn, error) { return dialer.DialAPI(ctx, driverargs.Machine(m, nil)) }
		if m.Status.NodeRef != nil && m.DeletionTimestamp == nil {
			joined = append(joined, dial)
		} else {
			others = append(others, dial)
		}
	}
	if len(joined)+len(others) == 0 {
		return nil
	}
	return func(ctx context.Context) (net.Conn, error) { return first(ctx, slices.Concat(joined, others)) }
}

// first returns the first connection that succeeds.
func first(ctx context.Context, dials []agenthttp.Dial) (_ net.Conn, failures error) {
	type outcome struct {
		conn net.Conn
		err  error
	}
	outcomes, over := make(chan outcome), make(chan struct{})
	defer close(over)
	for running := 0; running > 0 || len(dials) > 0; {
		if len(dials) > 0 {
			dial := dials[0]
			dials = dials[1:]
			running++
			go func() {
				conn, err := dial(ctx)
				select {
				case outcomes <- outcome{conn, err}:
				case <-over:
					if err == nil {
						_ = conn.Close()
					}
				}
			}()
		}
		select {
		case got := <-outcomes:
			if got.err == nil {
				return got.conn, nil
			}
			running--
			failures = errors.Join(failures, got.err)
		case <-time.After(headStart):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, failures
}

// ServerDialer is a machine driver whose clusters are behind a load balancer, but which can also dial one specific API server.
type ServerDialer interface {
	DialAPIServer(ctx context.Context, m drivers.Machine) (net.Conn, error)
}

// APIServer returns a dialer for the API server on one control-plane machine. The connection may go through the machine's
// local load balancer, which picks another API server only while the local one is unhealthy.
func APIServer(driver drivers.MachineDriver, m drivers.Machine) agenthttp.Dial {
	return func(ctx context.Context) (net.Conn, error) {
		if dialer, ok := driver.(ServerDialer); ok {
			return dialer.DialAPIServer(ctx, m)
		}
		if dialer, ok := drivers.As[drivers.APIDialer](driver); ok {
			return dialer.DialAPI(ctx, m)
		}
		return nil, fmt.Errorf("the driver of machine %s cannot connect to its API server", m.Name)
	}
}
