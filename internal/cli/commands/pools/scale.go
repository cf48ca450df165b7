package pools

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const groupUsage = "A group of machines is named by its cluster and its pool, " +
	"as in `dev workers` or `dev control-plane`, or by its own name, as in `dev-workers`."

// group is a group of machines, and where it is.
type group struct {
	service.Group
	to *target.Target
}

func (c commands) findGroup(ctx context.Context, args []string) (g group, err error) {
	if g.to, err = c.flags.Connect(); err != nil {
		return g, err
	}
	kinds := service.GroupKinds
	name := strings.ReplaceAll(strings.Join(args, "-"), "/", "-")
	if kind, names, err := target.ParseObjects(args); err == nil && len(names) == 1 && slices.Contains(kinds, kind) {
		kinds, name = []string{kind}, names[0]
	}
	g.Group, err = g.to.Service().Groups().Find(ctx, g.to.Namespace, name, kinds)
	return g, err
}

// awaitGroup waits until the server has seen the Cluster's latest edit, and then until the group is ready.
func (c commands) awaitGroup(ctx context.Context, g group) error {
	if g.OfEngine {
		return c.wait.Cluster(ctx, g.to, g.to.Namespace, g.Cluster)
	}
	err := c.wait.Poll(ctx, func() (string, error) {
		if g.Cluster == "" {
			return "", nil
		}
		cluster, err := g.to.Clusters(g.to.Namespace).Get(ctx, g.Cluster, metav1.GetOptions{})
		if err != nil || cluster.Status.ObservedGeneration < cluster.Generation {
			return service.NoServer, err
		}
		return "", c.failIfPaused(cluster)
	})
	if err != nil {
		return err
	}
	return c.wait.Ready(ctx, g.to, g.Object)
}

// failIfPaused ends a wait for a group whose cluster is paused.
func (c commands) failIfPaused(cluster *v1.Cluster) error {
	if cluster.Status.Phase != v1.ClusterPaused {
		return nil
	}
	return await.Final(fmt.Errorf("cluster %s is paused%s", cluster.Name, c.wait.AdviceOf(cluster)))
}

func (c commands) scale() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scale CLUSTER POOL --replicas N",
		Short: "Change the number of machines in a pool or a control plane",
		Long: "Change the number of machines in a pool or a control plane, in the Cluster's spec if it comes from there. " +
			"Like any edit of the spec, removing machines waits for approval and maintenance windows.\n\n" + groupUsage,
		Example: "  slipway scale dev workers --replicas 5\n  slipway scale dev control-plane --replicas 3 --wait",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: c.flags.CompleteCluster,
	}
	c.ui.YesFlag(cmd)
	limited := await.TimeoutFlag(cmd, 30*time.Minute)
	replicas := cmd.Flags().Int32("replicas", 0, "the number of machines")
	wait := cmd.Flags().Bool("wait", false, "wait until they are ready")
	cobra.CheckErr(cmd.MarkFlagRequired("replicas"))
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		g, err := c.findGroup(ctx, args)
		if err != nil {
			return err
		}
		p, err := g.to.Service().Groups().Scale(ctx, g.Group, *replicas)
		if err != nil {
			return err
		}
		result, err := consent.Commit(ctx, c.ui, p)
		if err != nil {
			return err
		}
		c.report(g, "scaled", result)
		if !*wait {
			return nil
		}
		if err := c.awaitReplicas(ctx, g, *replicas); err != nil {
			return err
		}
		return c.awaitGroup(ctx, g)
	}
	return cmd
}

// report says that something was done to a group, or what it still waits for.
func (c commands) report(g group, done string, result service.Result) {
	if held := result.Plan.Held(); held != "" {
		c.ui.Say("%s will be %s; it waits for %s", g.String(), done, held)
	} else {
		c.ui.Say("%s %s", g.String(), done)
	}
}

// awaitReplicas waits until the server has copied a size from the Cluster to the group, which it may hold for approval or a window.
func (c commands) awaitReplicas(ctx context.Context, g group, replicas int32) error {
	if g.OfEngine || g.Cluster == "" {
		return nil
	}
	return c.ui.Steps.Run("Waiting until the server starts the change", func() error {
		return c.wait.Poll(ctx, func() (string, error) {
			seen, err := g.to.Resource(g.Object).Get(ctx, g.Object.GetName(), metav1.GetOptions{})
			if err != nil {
				return "", err
			}
			if now, _, _ := unstructured.NestedInt64(seen.Object, "spec", "replicas"); now == int64(replicas) {
				return "", nil
			}
			cluster, err := g.to.Clusters(g.to.Namespace).Get(ctx, g.Cluster, metav1.GetOptions{})
			if err != nil {
				return "", err
			}
			return c.wait.ProgressOf(cluster), c.failIfPaused(cluster)
		})
	})
}
