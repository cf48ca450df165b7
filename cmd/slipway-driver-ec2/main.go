// Command slipway-driver-ec2 is the plugin for Amazon EC2.
package main

import (
	"slipway.dev/slipway/internal/drivers/amazon/ec2"
	"slipway.dev/slipway/pkg/drivers/plugin"
)

func main() { plugin.Serve(plugin.Drivers{Machine: ec2.New()}) }
