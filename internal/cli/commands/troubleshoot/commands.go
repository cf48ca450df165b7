// Package troubleshoot has the commands that explain what is wrong with a cluster: why and support-bundle.
package troubleshoot

import (
	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/target"
)

type commands struct {
	ui    *console.Console
	flags *target.Flags
}

// Commands returns the commands of this package.
func Commands(ui *console.Console, flags *target.Flags) []*cobra.Command {
	c := commands{ui: ui, flags: flags}
	return []*cobra.Command{c.why(), c.supportBundle()}
}
