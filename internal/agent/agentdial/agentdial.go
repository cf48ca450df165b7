// Package agentdial reaches a machine's agent through its machine driver.
package agentdial

import (
	"context"
	"fmt"
	"net"

	"slipway.dev/slipway/internal/agent/agentapi"
	"slipway.dev/slipway/internal/agent/agenthttp"
	"slipway.dev/slipway/pkg/drivers"
)

// Modeller is a machine driver whose machines have a model in place of an agent, and so need no programs.
type Modeller interface {
	Model(m drivers.Machine) agentapi.Agent
}

// Open returns a machine's agent, and what closes the way to it. Nothing is dialled before the first call.
func Open(driver drivers.MachineDriver, m drivers.Machine, source drivers.AgentSource) (agentapi.Agent, func(), error) {
	switch driver := driver.(type) {
	case Modeller:
		return driver.Model(m), func() {}, nil
	case drivers.AgentDialer:
		client := agenthttp.NewClient(func(ctx context.Context) (net.Conn, error) { return driver.DialAgent(ctx, m, source) })
		return client, client.Close, nil
	}
	return nil, nil, fmt.Errorf("the machines of the %s driver cannot run Slipway's agent", driver.Info().Name)
}
