// Package plugins has the commands that add, inspect, test and remove drivers.
package plugins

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
	return []*cobra.Command{c.driver()}
}

func (c commands) driver() *cobra.Command {
	cmd := &cobra.Command{Use: "driver", Short: "Add, list, describe, test and remove drivers"}
	cmd.AddCommand(c.driverAdd(), c.driverList(), c.driverDescribe(), c.driverTest(), c.driverRemove())
	return cmd
}

func (c commands) completeDriver(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return c.flags.CompleteNames(cmd.Context(), "Driver"), cobra.ShellCompDirectiveNoFileComp
}
