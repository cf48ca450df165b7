// Package hosts has the commands that prepare the user's own servers: convert, host and join-command.
package hosts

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
	return []*cobra.Command{c.convert(), c.host(), c.joinCommand()}
}
