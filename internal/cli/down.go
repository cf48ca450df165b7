package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/builtin"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/conditions"
	"slipway.dev/slipway/internal/home"
	"slipway.dev/slipway/internal/local"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

func (a *app) down() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Stop the embedded management plane and the clusters on this machine",
		Long:  "Stop the embedded management plane and the clusters on this machine. Their data stays, and `slipway up` brings them back.",
		Args:  cobra.NoArgs,
	}
	limited := timeoutFlag(cmd, 10*time.Minute)
	purge := cmd.Flags().Bool("purge", false, "also delete them and all their data")
	force := cmd.Flags().Bool("force", false, "with --purge, do not ask the plane which clusters depend on it; for one that no longer starts")
	a.yesFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		if a.flags.Kubeconfig != "" || a.flags.Context != "" {
			return exit.Usage(errors.New("down acts on the embedded plane in SLIPWAY_HOME, and takes no --kubeconfig or --context"))
		}
		ctx, cancel := limited()
		defer cancel()
		dir, err := home.Find()
		if err != nil {
			return err
		}
		plane := local.Plane{Home: dir}
		// Without a plane, what is in the directory is a server's of its own or no business of Slipway's.
		if _, err := plane.State(); errors.Is(err, fs.ErrNotExist) {
			a.tell("There is no management plane in %s.", string(dir))
			return nil
		}
		unlock, err := plane.Lock(ctx)
		if err != nil {
			return err
		}
		defer unlock()
		if *purge && !*force {
			if err := a.steps.Run("Looking for clusters that depend on the plane", func() error { return refusePurge(ctx, plane) }); err != nil {
				return err
			}
		}
		if err := a.confirm(ctx, a.yes || !*purge, fmt.Sprintf("Delete the management plane in %s, its clusters and all their data?", dir)); err != nil {
			return err
		}
		if err := a.steps.Run("Stopping the plane and its hosts", func() error { return plane.Stop(ctx, *force) }); err != nil || !*purge {
			return err
		}
		return a.steps.Run("Deleting their data", func() error { return plane.Purge(ctx) })
	}
	return cmd
}

// refusePurge starts the API server of a stopped plane to ask it.
func refusePurge(ctx context.Context, plane local.Plane) (err error) {
	state, err := plane.State()
	if err == nil && !state.Supervisor.Alive() {
		var attended *local.Attended
		if attended, err = plane.Attend(ctx, state); err == nil {
			defer func() { err = errors.Join(err, attended.Stop(context.WithoutCancel(ctx))) }()
			err = attended.Run(ctx, local.Etcd, local.APIServer)
		}
	}
	var reasons []string
	if err == nil {
		reasons, err = readDependents(ctx, plane)
	}
	if err != nil {
		return fmt.Errorf("%w\n`slipway down --purge --force` removes the plane without asking it", err)
	}
	if len(reasons) > 0 {
		return fmt.Errorf("the plane holds the only keys of clusters that must not be lost with it; delete them first: %s", conditions.List(reasons, "; "))
	}
	return nil
}

func readDependents(ctx context.Context, plane local.Plane) ([]string, error) {
	to, err := (&target.Flags{Kubeconfig: plane.Home.Kubeconfig()}).Connect()
	if err != nil {
		return nil, err
	}
	clusters, err := to.Clusters("").List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	machines, err := to.Machines("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return dependents(clusters.Items, machines.Items, builtin.Catalog()), nil
}

// dependents names what a purge would strand elsewhere, or destroy against its protection.
// A driver that this program does not know counts as one that works elsewhere.
func dependents(clusters []v1.Cluster, machines []v1.Machine, registry *drivers.Registry) (reasons []string) {
	for _, cluster := range clusters {
		name := cluster.Namespace + "/" + cluster.Name
		var info drivers.Info
		engine, err := registry.Engine(cluster.Spec.Engine.Driver)
		if err == nil {
			info = engine.Info()
		}
		neverRan := err != nil && cluster.Status.AppliedSpecHash == ""
		if cluster.Spec.DeletionProtection {
			reasons = append(reasons, name+" has deletionProtection")
		} else if !info.Local && !info.Adopts && info.Machines != drivers.MachinesRequired && !neverRan {
			reasons = append(reasons, name+" is run by the "+cluster.Spec.Engine.Driver+" engine")
		}
	}
	for _, m := range machines {
		driver, err := registry.MachineDriver(m.Spec.Driver)
		if err == nil && !driver.Info().Local || err != nil && m.Spec.ProviderID != "" {
			reasons = append(reasons, m.Namespace+"/"+m.Spec.ClusterName+" has "+m.Spec.Driver+" machines")
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(reasons)))
}
