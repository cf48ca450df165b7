// This command is the binary of the puppet plugin.
package main

import (
	"slipway.dev/slipway/pkg/drivers/plugin"
	"slipway.dev/slipway/test/support/puppet"
)

func main() { plugin.Serve(plugin.Drivers{Engine: puppet.Engine{}, Machine: puppet.Machines{}}) }
