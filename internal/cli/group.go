package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/controllers/fleet"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const groupUsage = "A group of machines is named by its cluster and its pool, as in `dev workers` or `dev control-plane`, or by its own name, as in `dev-workers`."

// group is a MachineDeployment or a ControlPlane.
type group struct {
	to     *target.Target
	object *unstructured.Unstructured
	// cluster names the Cluster whose spec the group comes from, if one does.
	cluster string
}

func (g group) String() string { return strings.ToLower(g.object.GetKind()) + "/" + g.object.GetName() }
func (g group) isPool() bool   { return g.object.GetKind() == "MachineDeployment" }

func (a *app) findGroup(ctx context.Context, args []string) (group, error) {
	to, err := a.flags.Connect()
	if err != nil {
		return group{}, err
	}
	kinds, name := []string{"MachineDeployment", "ControlPlane"}, strings.ReplaceAll(strings.Join(args, "-"), "/", "-")
	if kind, names, err := parseObjects(args); err == nil && len(names) == 1 && slices.Contains(kinds, kind) {
		kinds, name = []string{kind}, names[0]
	}
	for _, kind := range kinds {
		object, err := resourceOf(to, named(kind, to.Namespace, name)).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			return group{to, object, fleet.ControllerName(object, "Cluster")}, nil
		}
		if !apierrors.IsNotFound(err) {
			return group{}, err
		}
	}
	return group{}, fmt.Errorf("there is no pool or control plane %q in namespace %s; see `slipway get pools` and `slipway get controlplanes`", name, to.Namespace)
}

func (g group) patch(ctx context.Context, patch string) error {
	_, err := resourceOf(g.to, g.object).Patch(ctx, g.object.GetName(), types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: fieldManager})
	return err
}

// editSpec changes the group's entry in its Cluster. Of pool and plane, one is nil.
func (g group) editSpec(ctx context.Context, edit func(pool *v1.Pool, plane *v1.ControlPlanePool) error) error {
	clusters := g.to.Clusters(g.to.Namespace)
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		cluster, err := clusters.Get(ctx, g.cluster, metav1.GetOptions{})
		if err != nil {
			return err
		}
		spec, name := &cluster.Spec, g.object.GetName()
		switch i := slices.IndexFunc(spec.Pools, func(p v1.Pool) bool { return v1.PoolName(g.cluster, p.Name) == name }); {
		case i >= 0:
			err = edit(&spec.Pools[i], nil)
		case name == v1.ControlPlaneName(g.cluster) && spec.ControlPlane != nil:
			err = edit(nil, spec.ControlPlane)
		case name == v1.EtcdName(g.cluster) && spec.Etcd != nil:
			err = edit(nil, spec.Etcd)
		default:
			err = fmt.Errorf("%s has left the spec of cluster %s", g, g.cluster)
		}
		if err == nil {
			_, err = clusters.Update(ctx, cluster, metav1.UpdateOptions{FieldManager: fieldManager})
		}
		return err
	})
}

// awaitGroup first lets an edit of the Cluster reach the group.
func (a *app) awaitGroup(ctx context.Context, g group) error {
	err := a.poll(ctx, func() (string, error) {
		if g.cluster == "" {
			return "", nil
		}
		cluster, err := g.to.Clusters(g.to.Namespace).Get(ctx, g.cluster, metav1.GetOptions{})
		if err != nil || cluster.Status.ObservedGeneration < cluster.Generation {
			return noServer, err
		}
		if cluster.Status.Phase == v1.ClusterPaused {
			return "", finalError{fmt.Errorf("cluster %s is paused", g.cluster)}
		}
		return "", nil
	})
	if err != nil {
		return err
	}
	return a.awaitReady(ctx, g.to, g.object)
}

func (a *app) scale() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "scale CLUSTER POOL --replicas N",
		Short:   "Change the number of machines in a pool or a control plane",
		Long:    "Change the number of machines in a pool or a control plane, in the Cluster's spec if it comes from there.\n\n" + groupUsage,
		Example: "  slipway scale dev workers --replicas 5\n  slipway scale dev control-plane --replicas 3 --wait",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeCluster,
	}
	limited := timeoutFlag(cmd, 30*time.Minute)
	replicas := cmd.Flags().Int32("replicas", 0, "the number of machines")
	wait := cmd.Flags().Bool("wait", false, "wait until they are ready")
	cobra.CheckErr(cmd.MarkFlagRequired("replicas"))
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		g, err := a.findGroup(ctx, args)
		if err == nil && g.cluster != "" {
			err = g.editSpec(ctx, func(pool *v1.Pool, plane *v1.ControlPlanePool) error {
				switch {
				case plane != nil:
					plane.Replicas = replicas
				case pool.Autoscale != nil:
					return exit.Usage(errors.New("the pool has autoscale, so its size is the autoscaler's; change its min and max"))
				default:
					pool.Replicas = replicas
				}
				return nil
			})
		}
		// The group may have been scaled by itself, and the Cluster's field may be unchanged.
		if err == nil {
			err = g.patch(ctx, fmt.Sprintf(`{"spec":{"replicas":%d}}`, *replicas))
		}
		if apierrors.IsInvalid(err) {
			err = exit.Usage(err)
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
