package agentdial

import (
	"context"
	"fmt"
	"net"

	"slipway.dev/slipway/internal/node/agenthttp"
	"slipway.dev/slipway/pkg/drivers"
)

// ServerDialer is a machine driver whose clusters are reached through a load balancer, and that can reach one API server too.
type ServerDialer interface {
	DialAPIServer(ctx context.Context, m drivers.Machine) (net.Conn, error)
}

// APIServer returns what reaches the API server on one control-plane machine. The way may lead through
// the machine's own balancer, which picks another server only while that one is unhealthy.
func APIServer(driver drivers.MachineDriver, m drivers.Machine) agenthttp.Dial {
	return func(ctx context.Context) (net.Conn, error) {
		if dialer, ok := driver.(ServerDialer); ok {
			return dialer.DialAPIServer(ctx, m)
		}
		if dialer, ok := drivers.As[drivers.APIDialer](driver); ok {
			return dialer.DialAPI(ctx, m)
		}
		return nil, fmt.Errorf("the driver of machine %s has no way to its API server", m.Name)
	}
}
