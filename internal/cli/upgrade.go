package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/controllers/policy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// longWork is how long a command waits for work that goes from node to node.
const longWork = 6 * time.Hour

// seenCluster is findCluster that gives the server a moment to catch up with an edit.
func (a *app) seenCluster(ctx context.Context, name string) (to *target.Target, cluster *v1.Cluster, err error) {
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 3*time.Second, true, func(context.Context) (bool, error) {
		to, cluster, err = a.findCluster(ctx, name)
		return err == nil && cluster.Status.ObservedGeneration >= cluster.Generation, err
	})
	return to, cluster, err
}

func (a *app) upgrade() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade NAME --to VERSION",
		Short: "Upgrade a cluster's Kubernetes, one minor version at a time",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: a.completeCluster,
	}
	a.yesFlag(cmd)
	limited, wait := timeoutFlag(cmd, longWork), cmd.Flags().Bool("wait", true, "wait until it is done")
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
		to, cluster, err := a.findCluster(ctx, args[0])
		if err != nil {
			return err
		}
		// If the spec has the version already, --force changes no field, so the plan alone would ask for nothing.
		question := fmt.Sprintf("Upgrade cluster %s to %s, although APIs that it removes may be in use?", cluster.Name, version)
		if err := a.confirm(ctx, a.yes || !*force, question); err != nil {
			return err
		}
		edit, err := serviceOf(to).Upgrade(ctx, cluster, version, *force)
		if err != nil {
			return err
		}
		result, err := a.commit(ctx, edit)
		if err != nil {
			return err
		}
		if held := result.Plan.Held(); held != "" && cluster.Status.Failure == nil {
			a.tell("The upgrade waits for %s.", held)
		}
		if a.tell("spec.version is %s now; set it in the cluster's file too.", version); !*wait {
			return nil
		}
		if err := a.awaitCluster(ctx, to, cluster.Namespace, cluster.Name); err != nil {
			return fmt.Errorf("%w\n`%s` says more", err, a.suggest(cluster.Namespace, "why", cluster.Name))
		}
		if now, err := serviceOf(to).Cluster(ctx, cluster.Namespace, cluster.Name); err == nil && now.Status.VersionHold != nil {
			return fmt.Errorf("a restore has taken cluster %s to %s in the meantime; run this command again to upgrade it", cluster.Name, now.Status.VersionHold.Version)
		}
		a.say("cluster/%s runs %s", cluster.Name, version)
		return nil
	}
	return cmd
}

func (a *app) retry() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry NAME",
		Short: "Have all that has failed in a cluster tried again now",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: a.completeCluster,
	}
	limited, wait := timeoutFlag(cmd, longWork), cmd.Flags().Bool("wait", false, "wait until the cluster is ready")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := a.findCluster(ctx, args[0])
		if err == nil {
			_, err = serviceOf(to).Retry(ctx, cluster)
		}
		if err != nil {
			return err
		}
		outcome := "is tried again"
		if policy.Paused(cluster, nil) {
			outcome = "is paused, and is tried again when the pause ends"
		}
		if a.say("cluster/%s %s", cluster.Name, outcome); !*wait {
			return nil
		}
		return a.awaitCluster(ctx, to, cluster.Namespace, cluster.Name)
	}
	return cmd
}
