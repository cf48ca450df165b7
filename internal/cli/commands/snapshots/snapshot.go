package snapshots

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (c commands) snapshot() *cobra.Command {
	cmd := &cobra.Command{Use: "snapshot", Short: "Take, list, restore and delete etcd snapshots"}
	cmd.AddCommand(c.snapshotCreate(), c.snapshotList(), c.snapshotRestore(), c.snapshotDelete(), c.snapshotDecrypt())
	return cmd
}

func (c commands) snapshotCreate() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "create NAME [SNAPSHOT]",
		Short:             "Take a snapshot of a cluster",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: c.flags.CompleteCluster,
	}
	limited := await.TimeoutFlag(cmd, time.Hour)
	wait := cmd.Flags().Bool("wait", true, "wait until it is taken, and copied to the other etcd machines and the bucket")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		name := append(args, "")[1]
		if err := snapshot.CheckName(name); err != nil && len(args) > 1 {
			return exit.Usage(err)
		}
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := c.flags.FindCluster(ctx, args[0])
		if err != nil {
			return err
		}
		request, err := to.Service().Snapshots().Take(ctx, cluster, name)
		if err != nil {
			return err
		}
		name = request.SnapshotName()
		if *wait {
			if err := c.wait.Request(ctx, to, target.Object("EtcdSnapshot", to.Namespace, request.Name), "Taking the snapshot "+name); err != nil {
				return err
			}
		}
		c.ui.Say("%s", name)
		if cluster.Spec.Snapshots != nil && cluster.Spec.Snapshots.S3 != nil && cluster.Spec.Snapshots.KeySecret == "" {
			c.ui.Tell("Keep a copy of the Secret %s elsewhere: with it and the bucket, the cluster can be recreated.", v1.SnapshotKeySecretName(cluster.Name))
		}
		return nil
	}
	return cmd
}

func (c commands) snapshotList() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list NAME",
		Short:             "List a cluster's snapshots, oldest first",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.flags.CompleteCluster,
	}
	format := output.AddFlag(cmd)
	from := bucketFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		all, err := c.listSnapshots(cmd.Context(), args[0], from)
		if err != nil {
			return err
		}
		if format.Structured() {
			return output.Encode(c.ui.Stdout, *format, v1.EtcdSnapshotList{
				TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"},
				Items:    append([]v1.EtcdSnapshot{}, all...),
			})
		}
		var rows [][]string
		for _, s := range all {
			taken := strings.TrimSuffix(string(s.Status.Phase)+": "+s.Status.Message, ": ")
			if s.Status.TakenAt != nil {
				taken = s.Status.TakenAt.UTC().Format(time.RFC3339)
			}
			size := fmt.Sprintf("%.1f MiB", float64(s.Status.Size)/(1<<20))
			machines := s.Status.Machine
			if s.Status.Copies > 1 {
				machines += fmt.Sprintf(" +%d", s.Status.Copies-1)
			}
			rows = append(rows, []string{s.SnapshotName(), taken, s.Status.Version, s.Status.Trigger, size, machines, s.Status.URL})
		}
		return output.Table(c.ui.Stdout, []string{"NAME", "TAKEN", "VERSION", "TRIGGER", "SIZE", "MACHINE", "URL"}, rows)
	}
	return cmd
}

func (c commands) listSnapshots(ctx context.Context, name string, from *bucketOptions) ([]v1.EtcdSnapshot, error) {
	if from.url != "" {
		all, err := from.list(ctx, name)
		return service.OldestFirst(all), err
	}
	to, cluster, err := c.flags.FindCluster(ctx, name)
	if err != nil {
		return nil, err
	}
	return to.Service().Snapshots().List(ctx, cluster)
}

func (c commands) snapshotDelete() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "delete NAME SNAPSHOT",
		Short:             "Delete a snapshot, on the machines and in the bucket",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: c.flags.CompleteCluster,
	}
	c.ui.YesFlag(cmd)
	limited := await.TimeoutFlag(cmd, 2*time.Minute)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := c.flags.FindCluster(ctx, args[0])
		if err != nil {
			return err
		}
		found, err := to.Service().Snapshots().Get(ctx, cluster, args[1])
		if err != nil {
			return err
		}
		if err := consent.ConfirmUnchanged(ctx, c.ui, c.ui.Yes, to, "EtcdSnapshot", found.Name, "Delete every copy of "+found.SnapshotName()+"?"); err != nil {
			return err
		}
		object, err := to.Service().Snapshots().Delete(ctx, found)
		if err != nil {
			return err
		}
		return c.wait.Gone(ctx, to, object)
	}
	return cmd
}
