// The program of the puppet plugin.
package main

import (
	"slipway.dev/slipway/internal/testing/puppet"
	"slipway.dev/slipway/pkg/drivers/plugin"
)

func main() { plugin.Serve(plugin.Drivers{Engine: puppet.Engine{}, Machine: puppet.Machines{}}) }
