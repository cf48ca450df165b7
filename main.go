// Slipway creates, changes and deletes Kubernetes clusters from a short spec.
package main

import (
	"os"

	"slipway.dev/slipway/internal/cli"
)

func main() { os.Exit(cli.Main()) }
