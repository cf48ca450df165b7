package localplane

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/server/embedded"
	"slipway.dev/slipway/internal/server/embedded/boot"
	"slipway.dev/slipway/internal/server/embedded/inventory"
	"slipway.dev/slipway/internal/sys/home"
)

// forcedLookTimeout is how long a forced purge waits for the list of what depends on the embedded management plane.
const forcedLookTimeout = 2 * time.Minute

func (c commands) down() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Stop the embedded management plane and the clusters on this machine",
		Long: "Stop the embedded management plane and the clusters on this machine, " +
			"and no longer start them at boot. Their data stays, and `slipway up` brings them back.",
		Args: cobra.NoArgs,
	}
	limited := await.TimeoutFlag(cmd, 10*time.Minute)
	purge := cmd.Flags().Bool("purge", false, "also delete them and all their data")
	force := cmd.Flags().Bool("force", false, "with --purge, continue even if something depends on the management plane or it no longer starts; "+
		"if its keys may be needed, its data is moved aside instead of deleted")
	c.ui.YesFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		if c.flags.Kubeconfig != "" || c.flags.Context != "" {
			return exit.Usage(errors.New("down acts on the embedded management plane in SLIPWAY_HOME, and takes no --kubeconfig or --context"))
		}
		ctx, cancel := limited()
		defer cancel()
		dir, err := home.Find()
		if err != nil {
			return err
		}
		plane := embedded.Plane{Home: dir}
		// Without an embedded management plane, the directory's content belongs to a standalone server or not to Slipway at all.
		if _, err := plane.State(); errors.Is(err, fs.ErrNotExist) {
			c.ui.Tell("There is no management plane in %s.", string(dir))
			return boot.For(plane).Remove(ctx)
		}
		if err := c.ui.Confirm(ctx, c.ui.Yes || !*purge, fmt.Sprintf("Delete the management plane in %s, its clusters and all their data?", dir)); err != nil {
			return err
		}
		unlock, err := plane.Lock(ctx)
		if err != nil {
			return err
		}
		defer unlock()
		if *purge {
			return c.purge(ctx, plane, *force)
		}
		return c.stopPlane(ctx, plane, *force)
	}
	return cmd
}

// stopPlane removes the systemd unit last, since a running management plane would write it again.
func (c commands) stopPlane(ctx context.Context, plane embedded.Plane, force bool) error {
	return c.ui.Steps.Run("Stopping the management plane and its hosts", func() error {
		return errors.Join(plane.Stop(ctx, force), boot.For(plane).Remove(ctx))
	})
}

// purge never deletes a key that may still be needed. It refuses, or with force moves the management plane's data aside.
func (c commands) purge(ctx context.Context, plane embedded.Plane, force bool) error {
	var needs []string
	err := c.ui.Steps.Run("Looking for what depends on the management plane", func() (err error) {
		needs, err = needsOf(ctx, plane, force)
		return err
	})
	if err != nil {
		return err
	}
	if err := c.stopPlane(ctx, plane, force); err != nil {
		return err
	}
	var keepIn home.Dir
	if len(needs) > 0 {
		keepIn = plane.Home + home.Dir(".kept-"+time.Now().UTC().Format("20060102-150405"))
	}
	if err := c.ui.Steps.Run("Deleting their data", func() error { return plane.Purge(ctx, keepIn) }); err != nil || keepIn == "" {
		return err
	}
	c.ui.Say("The management plane's keys may still be needed: %s.", conditions.List(needs, "; "))
	c.ui.Say("Its data and backups are kept in %s. With that directory as SLIPWAY_HOME, "+
		"`slipway up --no-cluster` starts it again. Delete it once nothing needs them.", string(keepIn))
	return nil
}

const forceHint = "`slipway down --purge --force` deletes the clusters on this machine, and moves the management plane aside with its keys"

// needsOf returns why the management plane's keys must be kept. Without force, any such reason is an error.
func needsOf(ctx context.Context, plane embedded.Plane, force bool) ([]string, error) {
	looking := ctx
	if force {
		var cancel context.CancelFunc
		looking, cancel = context.WithTimeout(ctx, forcedLookTimeout)
		defer cancel()
	}
	managed, keys, err := readInventory(looking, plane)
	switch {
	case err != nil && force:
		return []string{"it did not say what depends on it"}, ctx.Err()
	case err != nil:
		return nil, fmt.Errorf("%w\n%s", err, forceHint)
	}
	return reasonsToKeep(managed, keys, force)
}

// reasonsToKeep is needsOf for a management plane that has said what it manages and which other keys it holds.
func reasonsToKeep(managed inventory.Inventory, keys []string, force bool) ([]string, error) {
	reasons := managed.Elsewhere(builtin.Catalog())
	if force {
		return slices.Concat(reasons, keys), nil
	}
	for _, cluster := range managed.Clusters {
		if cluster.Protected() {
			reasons = append(reasons, cluster.Namespace+"/"+cluster.Name+" has deletionProtection")
		}
	}
	if len(reasons) > 0 {
		slices.Sort(reasons)
		return nil, fmt.Errorf("the management plane holds the only keys of clusters that must not be lost with it; delete or move them first: %s\n%s",
			conditions.List(reasons, "; "), forceHint)
	}
	if len(keys) > 0 {
		return nil, fmt.Errorf("the management plane holds keys that may still be needed: %s\n%s", conditions.List(keys, "; "), forceHint)
	}
	return nil, nil
}

// readInventory lists what the management plane manages. If it is stopped, its API server is started for that.
func readInventory(ctx context.Context, plane embedded.Plane) (managed inventory.Inventory, keys []string, err error) {
	state, err := plane.State()
	if err != nil {
		return managed, nil, err
	}
	if !state.Supervisor.Alive() {
		var attended *embedded.Attended
		if attended, err = plane.Attend(ctx, state); err != nil {
			return managed, nil, err
		}
		defer func() { err = errors.Join(err, attended.Stop(context.WithoutCancel(ctx))) }()
		if err := attended.Run(ctx, embedded.Etcd, embedded.APIServer); err != nil {
			return managed, nil, err
		}
	}
	api, err := plane.Client()
	if err != nil {
		return managed, nil, err
	}
	if managed, err = inventory.Read(ctx, api); err != nil {
		return managed, nil, err
	}
	keys, err = managed.Keys(ctx, api)
	return managed, keys, err
}
