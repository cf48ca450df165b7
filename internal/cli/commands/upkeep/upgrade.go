package upkeep

import (
	"fmt"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/exit"
)

func (c commands) upgrade() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade NAME --to VERSION",
		Short: "Upgrade a cluster's Kubernetes, one minor version at a time",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: c.flags.CompleteCluster,
	}
	c.ui.YesFlag(cmd)
	limited, wait := await.TimeoutFlag(cmd, await.LongTimeout), cmd.Flags().Bool("wait", true, "wait until it is done")
	wanted := cmd.Flags().String("to", "", "the version, as in "+release.DefaultVersion)
	force := cmd.Flags().Bool("force", false, "go on although APIs that the version removes have been used")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		version, err := release.NormalizeVersion(*wanted)
		if err != nil {
			return exit.Usage(fmt.Errorf("--to: %w", err))
		}
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := c.flags.FindCluster(ctx, args[0])
		if err != nil {
			return err
		}
		// If the spec has the version already, --force changes no field, so the plan alone would ask for nothing.
		question := fmt.Sprintf("Upgrade cluster %s to %s, although APIs that it removes may be in use?", cluster.Name, version)
		if err := c.ui.Confirm(ctx, c.ui.Yes || !*force, question); err != nil {
			return err
		}
		edit, err := to.Service().Upgrade(ctx, cluster, version, *force)
		if err != nil {
			return err
		}
		result, err := consent.Commit(ctx, c.ui, edit)
		if err != nil {
			return err
		}
		if held := result.Plan.Held(); held != "" && cluster.Status.Failure == nil {
			c.ui.Tell("The upgrade waits for %s.", held)
		}
		if c.ui.Tell("spec.version is %s now; set it in the cluster's file too.", version); !*wait {
			return nil
		}
		if err := c.wait.Cluster(ctx, to, cluster.Namespace, cluster.Name); err != nil {
			return fmt.Errorf("%w\n`%s` says more", err, c.flags.Suggest(cluster.Namespace, "why", cluster.Name))
		}
		if now, err := to.Service().Cluster(ctx, cluster.Namespace, cluster.Name); err == nil && now.Status.VersionHold != nil {
			return fmt.Errorf("a restore has taken cluster %s to %s in the meantime; run this command again to upgrade it", cluster.Name, now.Status.VersionHold.Version)
		}
		c.ui.Say("cluster/%s runs %s", cluster.Name, version)
		return nil
	}
	return cmd
}
