// Package resources has the commands that work with resources: validate, schema, plan, apply, get and delete.
package resources

import (
	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/input"
	"slipway.dev/slipway/internal/cli/target"
)

type commands struct {
	ui    *console.Console
	flags *target.Flags
	wait  await.Waiter
	files *input.Loader
}

// Commands returns the commands of this package.
func Commands(ui *console.Console, flags *target.Flags) []*cobra.Command {
	c := commands{ui: ui, flags: flags, wait: await.New(ui, flags), files: &input.Loader{Console: ui, Flags: flags}}
	return []*cobra.Command{c.validate(), c.schema(), c.plan(), c.apply(), c.get(), c.delete()}
}
