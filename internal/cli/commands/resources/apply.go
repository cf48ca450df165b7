package resources

import (
	"time"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/hostkeys"
	"slipway.dev/slipway/internal/cli/input"
)

func (c commands) apply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create or change resources",
		Long: "Create or change resources. All are checked, here and by the management cluster, before any is written. " +
			"A spec that `slipway plan` refuses is not written. With no terminal, a change that destroys something needs --yes.",
		Args: cobra.NoArgs,
	}
	files := input.FilesFlag(cmd, true)
	limited := await.TimeoutFlag(cmd, 30*time.Minute)
	wait := cmd.Flags().Bool("wait", false, "wait until the clusters and machines are ready")
	verifyHostKeys := hostkeys.AddFlags(c.ui, cmd)
	c.ui.YesFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, documents, err := c.files.ConnectAndRead(ctx, *files)
		if err != nil {
			return err
		}
		if err := verifyHostKeys(ctx, to, documents); err != nil {
			return err
		}
		if err := consent.Apply(ctx, c.ui, to, documents); err != nil || !*wait {
			return err
		}
		return c.wait.All(ctx, to, documents)
	}
	return cmd
}
