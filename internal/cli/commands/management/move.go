package management

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/internal/service/transfer"
)

func reachTimeoutFlag(cmd *cobra.Command, usage string) *time.Duration {
	return cmd.Flags().Duration("reach-timeout", time.Minute, usage)
}

func (c commands) move() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move [NAME...] --to-kubeconfig FILE",
		Short: "Move clusters to another management cluster, touching no node",
		Long: "Pause each cluster, copy it, have the target check that it reaches every agent, and release it. " +
			"If the target does not, the cluster stays where it was. After any other failure, run the same command again.",
		Example:           "  slipway move prod --to-kubeconfig management.kubeconfig\n  slipway move --all-namespaces --to-context management",
		ValidArgsFunction: c.flags.CompleteCluster,
	}
	var other target.Flags
	cmd.Flags().StringVar(&other.Kubeconfig, "to-kubeconfig", "", "kubeconfig of the management cluster to move to")
	cmd.Flags().StringVar(&other.Context, "to-context", "", "kubeconfig context of the management cluster to move to")
	cmd.MarkFlagsOneRequired("to-kubeconfig", "to-context")
	all := cmd.Flags().Bool("all", false, "move every cluster of the namespace")
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "move every cluster")
	dryRun := cmd.Flags().Bool("dry-run", false, "only check what can be checked without pausing")
	abort := cmd.Flags().Bool("abort", false, "undo a move that was interrupted")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "abort")
	patience := reachTimeoutFlag(cmd, "how long the target may take to reach every agent")
	limited := await.TimeoutFlag(cmd, 30*time.Minute)
	c.ui.YesFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if (len(args) > 0) == (*all || *everywhere) {
			return exit.Usage(errors.New("name the clusters, or give --all or --all-namespaces"))
		}
		// Otherwise the target would be whichever context is kubectl's current one.
		if other.Kubeconfig == "" && other.Context == "" {
			return exit.Usage(errors.New("--to-kubeconfig or --to-context must name the management cluster to move to"))
		}
		ctx, cancel := limited()
		defer cancel()
		from, err := c.flags.Connect()
		if err != nil {
			return err
		}
		to, err := other.ConnectOther()
		if err != nil {
			return err
		}
		var clusters []types.NamespacedName
		for _, name := range args {
			clusters = append(clusters, types.NamespacedName{Namespace: from.Namespace, Name: name})
		}
		if len(args) == 0 {
			namespace := from.Namespace
			if *everywhere {
				namespace = metav1.NamespaceAll
			}
			list, err := from.Clusters(namespace).List(ctx, metav1.ListOptions{})
			if err != nil {
				return err
			}
			for _, cluster := range list.Items {
				if !*abort || metav1.HasAnnotation(cluster.ObjectMeta, handover.AnnotationRequest) {
					clusters = append(clusters, types.NamespacedName{Namespace: cluster.Namespace, Name: cluster.Name})
				}
			}
		}
		if len(clusters) == 0 {
			c.ui.Tell("There is no such cluster at %s.", from.Config.Host)
			return nil
		}
		mover := transfer.Mover{From: from.Client, To: to.Client, Drivers: builtin.Catalog(), Patience: *patience, Progress: c.ui.Steps}
		run := mover.Abort
		managedAt := from.Config.Host
		if !*abort {
			for _, cluster := range clusters {
				err = errors.Join(err, mover.Check(ctx, cluster.Namespace, cluster.Name))
			}
			if err == nil && *dryRun {
				c.ui.Say("Nothing stands in the way. Whether %s reaches the agents shows once it has a copy.", to.Config.Host)
			}
			if err != nil || *dryRun {
				return err
			}
			if err := c.ui.Confirm(ctx, c.ui.Yes, fmt.Sprintf("Move %v from %s to %s?", clusters, from.Config.Host, to.Config.Host)); err != nil {
				return err
			}
			run = mover.Move
			managedAt = to.Config.Host
		}
		for _, cluster := range clusters {
			if err := run(ctx, cluster.Namespace, cluster.Name); errors.Is(err, transfer.ErrCopyRemains) {
				c.ui.Tell("Warning: %s", err.Error())
			} else if err != nil {
				return err
			}
			c.ui.Say("%s is managed at %s", cluster.String(), managedAt)
		}
		return nil
	}
	return cmd
}
