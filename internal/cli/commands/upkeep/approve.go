package upkeep

import (
	"errors"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (c commands) approve() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve NAME [HASH]",
		Short: "Approve a cluster's pending plan",
		Long:  "Approve a cluster's pending plan. With a hash, only if it is still that plan.",
		Args:  cobra.RangeArgs(1, 2), ValidArgsFunction: c.flags.CompleteCluster,
	}
	c.ui.YesFlag(cmd)
	limited := await.TimeoutFlag(cmd, await.LongTimeout)
	wait := cmd.Flags().Bool("wait", false, "wait until the cluster is ready")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		hash := append(args, "")[1]
		if len(args) == 2 && hash == "" {
			return exit.Usage(errors.New("the plan's hash is empty; to approve whichever plan is pending, leave it out"))
		}
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := c.flags.SeenCluster(ctx, args[0])
		if err != nil {
			return err
		}
		plan, err := service.HeldPlan(cluster, hash)
		if err != nil {
			return err
		}
		consent.ShowPlan(c.ui.Stderr, &v1.Plan{Actions: plan.Actions})
		if err := c.ui.Confirm(ctx, c.ui.Yes || hash != "", "Approve this?"); err != nil {
			return err
		}
		// The plan may have changed while the question was open.
		if cluster, err = to.Service().Clusters().Get(ctx, cluster.Namespace, cluster.Name); err != nil {
			return err
		}
		if _, err := to.Service().Clusters().Approve(ctx, cluster, plan.Hash); err != nil {
			return err
		}
		c.ui.Say("cluster/%s: plan %s approved", cluster.Name, plan.Hash)
		if !*wait {
			return nil
		}
		return c.wait.Cluster(ctx, to, cluster.Namespace, cluster.Name)
	}
	return cmd
}
