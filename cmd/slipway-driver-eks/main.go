// Command slipway-driver-eks is the plugin for Amazon EKS.
package main

import (
	"slipway.dev/slipway/internal/drivers/amazon/eks"
	"slipway.dev/slipway/pkg/drivers/plugin"
)

func main() { plugin.Serve(plugin.Drivers{Engine: eks.New()}) }
