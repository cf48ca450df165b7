// Package agentdial reaches a machine's agent, and through that its cluster's API, by way of its machine driver.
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

// Modeller is a machine driver whose machines have a model in place of an agent, and so need no programs.
type Modeller interface {
	Model(m drivers.Machine) agentapi.Agent
}

// Open returns a machine's agent. Nothing is dialled before the first call.
func Open(driver drivers.MachineDriver, m drivers.Machine, source drivers.AgentSource) (agentapi.Agent, error) {
	switch dialer := driver.(type) {
	case Modeller:
		return dialer.Model(m), nil
	case drivers.AgentDialer:
		// A tenant can write IDs, so a stream is shared only if all that the driver checks is equal.
		identity := fmt.Sprintf("%p %q %q %q %q", driver, m.Ref, m.ID, m.Cluster, m.Cluster.ID)
		return agenthttp.NewClient(identity, func(ctx context.Context) (net.Conn, error) { return dialer.DialAgent(ctx, m, source) }), nil
	}
	return nil, fmt.Errorf("the machines of the %s driver cannot run Slipway's agent", driver.Info().Name)
}

// headStart is how long one machine is tried alone before the next is too.
const headStart = time.Second

// API returns what reaches a cluster's API through its control-plane machines, or nil if their drivers offer no such way.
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
			dials, running = dials[1:], running+1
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
			if running, failures = running-1, errors.Join(failures, got.err); got.err == nil {
				return got.conn, nil
			}
		case <-time.After(headStart):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, failures
}
