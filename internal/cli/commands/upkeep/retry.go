package upkeep

import (
	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/service"
)

func (c commands) retry() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry NAME",
		Short: "Retry everything that has failed in a cluster now",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: c.flags.CompleteCluster,
	}
	limited := await.TimeoutFlag(cmd, await.LongTimeout)
	wait := cmd.Flags().Bool("wait", false, "wait until the cluster is ready")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := c.flags.FindCluster(ctx, args[0])
		if err == nil {
			_, err = to.Service().Clusters().Retry(ctx, cluster)
		}
		if err != nil {
			return err
		}
		outcome := "is tried again"
		if service.Paused(cluster, nil) {
			outcome = "is paused, and is tried again when the pause ends"
		}
		c.ui.Say("cluster/%s %s", cluster.Name, outcome)
		if !*wait {
			return nil
		}
		return c.wait.Cluster(ctx, to, cluster.Namespace, cluster.Name)
	}
	return cmd
}
