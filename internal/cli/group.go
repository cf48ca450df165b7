package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const groupUsage = "A group of machines is named by its cluster and its pool, as in `dev workers` or `dev control-plane`, or by its own name, as in `dev-workers`."

// group is a group of machines, and where it is.
type group struct {
	service.Group
	to *target.Target
}

func (a *app) findGroup(ctx context.Context, args []string) (g group, err error) {
	if g.to, err = a.flags.Connect(); err != nil {
		return g, err
	}
	kinds, name := service.GroupKinds, strings.ReplaceAll(strings.Join(args, "-"), "/", "-")
	if kind, names, err := parseObjects(args); err == nil && len(names) == 1 && slices.Contains(kinds, kind) {
		kinds, name = []string{kind}, names[0]
	}
	g.Group, err = serviceOf(g.to).Group(ctx, g.to.Namespace, name, kinds)
	return g, err
}

// awaitGroup first lets an edit of the Cluster reach the group.
func (a *app) awaitGroup(ctx context.Context, g group) error {
	if g.OfEngine {
		return a.awaitCluster(ctx, g.to, g.to.Namespace, g.Cluster)
	}
	err := a.poll(ctx, func() (string, error) {
		if g.Cluster == "" {
			return "", nil
		}
		cluster, err := g.to.Clusters(g.to.Namespace).Get(ctx, g.Cluster, metav1.GetOptions{})
		if err != nil || cluster.Status.ObservedGeneration < cluster.Generation {
			return noServer, err
		}
		if cluster.Status.Phase == v1.ClusterPaused {
			return "", finalError{fmt.Errorf("cluster %s is paused", g.Cluster)}
		}
		return "", nil
	})
	if err != nil {
		return err
	}
	return a.awaitReady(ctx, g.to, g.Object)
}

func (a *app) scale() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "scale CLUSTER POOL --replicas N",
		Short:   "Change the number of machines in a pool or a control plane",
		Long:    "Change the number of machines in a pool or a control plane, in the Cluster's spec if it comes from there.\n\n" + groupUsage,
		Example: "  slipway scale dev workers --replicas 5\n  slipway scale dev control-plane --replicas 3 --wait",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeCluster,
	}
	a.yesFlag(cmd)
	limited := timeoutFlag(cmd, 30*time.Minute)
	replicas := cmd.Flags().Int32("replicas", 0, "the number of machines")
	wait := cmd.Flags().Bool("wait", false, "wait until they are ready")
	cobra.CheckErr(cmd.MarkFlagRequired("replicas"))
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		g, err := a.findGroup(ctx, args)
		if err == nil {
			err = a.committer(ctx)(serviceOf(g.to).Scale(ctx, g.Group, *replicas, true))
		}
		if err != nil {
			return err
		}
		if a.say("%s scaled", g.String()); *wait {
			return a.awaitGroup(ctx, g)
		}
		return nil
	}
	return cmd
}
