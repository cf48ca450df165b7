package sandbox

import (
	"context"
	"net"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/pkg/drivers"
)

// DialAPIServer implements agentdial.ServerDialer.
func (d *driver) DialAPIServer(ctx context.Context, m drivers.Machine) (net.Conn, error) {
	_, state, err := d.host(m)
	if err != nil {
		return nil, err
	}
	network, err := d.network(m.Cluster)
	if err != nil {
		return nil, err
	}
	return network.Dial(ctx, net.JoinHostPort(state.Address.String(), nodeconfig.APIPort))
}
