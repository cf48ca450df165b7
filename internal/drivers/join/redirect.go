package join

import (
	"context"
	"errors"

	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/pkg/drivers"
)

var _ handover.Redirector = (*driver)(nil)

func (d *driver) Redirect(ctx context.Context, m drivers.Machine, also *tunnel.Gateway) error {
	if _, err := d.admitted(ctx, m); errors.Is(err, drivers.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return d.tunnels.Redirect(ctx, m.Ref, also)
}
