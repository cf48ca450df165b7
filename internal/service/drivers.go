package service

import (
	"context"

	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/controllers/plugins"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/sys/home"
	"slipway.dev/slipway/pkg/drivers"
)

// Drivers returns the built-in drivers and a management cluster's plugins, for checking specs and
// reaching nodes. No plugin is run. With an error it has the built-in ones alone.
func Drivers(ctx context.Context, c *client.Client, dir home.Dir) (*drivers.Registry, error) {
	registry := builtin.New(ctx, builtin.Options{Home: dir, Management: c, Clock: clock.RealClock{}}).Registry
	return registry, plugins.Catalog(ctx, registry, c, "")
}
