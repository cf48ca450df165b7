// Package releases has the commands that manage the release cache.
package releases

import (
	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/console"
)

type commands struct {
	ui *console.Console
}

// Commands returns the commands of this package.
func Commands(ui *console.Console) []*cobra.Command {
	c := commands{ui: ui}
	return []*cobra.Command{c.release()}
}
