// Package machines has the commands that act on single machines: node, logs and image.
package machines

import (
	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/target"
)

type commands struct {
	ui    *console.Console
	flags *target.Flags
	wait  await.Waiter
}

// Commands returns the commands of this package.
func Commands(ui *console.Console, flags *target.Flags) []*cobra.Command {
	c := commands{ui: ui, flags: flags, wait: await.New(ui, flags)}
	return []*cobra.Command{c.node(), c.logs(), c.image()}
}
