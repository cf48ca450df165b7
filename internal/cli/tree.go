package cli

import (
	"io"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/progress"
)

// Commands returns the tree of commands, to be looked at and not run.
func Commands() *cobra.Command {
	return (&app{stdout: io.Discard, stderr: io.Discard, steps: progress.New(io.Discard)}).root()
}
