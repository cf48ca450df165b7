package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/snapshot"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (a *app) snapshot() *cobra.Command {
	cmd := &cobra.Command{Use: "snapshot", Short: "Save a cluster's etcd, and go back to what was saved"}
	cmd.AddCommand(a.snapshotCreate(), a.snapshotList(), a.snapshotRestore(), a.snapshotDelete())
	return cmd
}

func (a *app) snapshotCreate() *cobra.Command {
	cmd := &cobra.Command{Use: "create NAME [SNAPSHOT]", Short: "Take a snapshot of a cluster", Args: cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeCluster}
	limited, wait := timeoutFlag(cmd, time.Hour), cmd.Flags().Bool("wait", true, "wait until it is taken, and copied to S3 if the spec says so")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		name := append(args, fmt.Sprintf("%s-%s", args[0], time.Now().UTC().Format("20060102-150405")))[1]
		if err := snapshot.CheckName(name); err != nil {
			return exit.Usage(err)
		}
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := a.findCluster(ctx, args[0])
		if err != nil {
			return err
		}
		if err := refusePaused(ctx, to, cluster.Name); err != nil {
			return err
		}
		request := &v1.EtcdSnapshot{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.EtcdSnapshotSpec{ClusterName: cluster.Name}}
		if _, err := to.EtcdSnapshots(to.Namespace).Create(ctx, request, metav1.CreateOptions{FieldManager: fieldManager}); err != nil {
			return err
		}
		if *wait {
			if err := a.awaitRequest(ctx, to, named("EtcdSnapshot", to.Namespace, name), "Taking the snapshot "+name); err != nil {
				return err
			}
		}
		if a.say("%s", name); cluster.Spec.Snapshots != nil && cluster.Spec.Snapshots.S3 != nil && cluster.Spec.Snapshots.KeySecret == "" {
			a.tell("Keep a copy of the Secret %s elsewhere: with it and the bucket, the cluster can be made again.", v1.SnapshotKeySecretName(cluster.Name))
		}
		return nil
	}
	return cmd
}

func (a *app) snapshotList() *cobra.Command {
	cmd := &cobra.Command{Use: "list NAME", Short: "List a cluster's snapshots, oldest first", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeCluster}
	format, from := output.AddFlag(cmd), bucketFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		all, err := a.listSnapshots(cmd.Context(), args[0], from)
		if err != nil {
			return err
		}
		if format.Structured() {
			return output.Encode(a.stdout, *format, v1.EtcdSnapshotList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: append([]v1.EtcdSnapshot{}, all...)})
		}
		var rows [][]string
		for _, s := range all {
			taken := strings.TrimSuffix(string(s.Status.Phase)+": "+s.Status.Message, ": ")
			if s.Status.TakenAt != nil {
				taken = s.Status.TakenAt.UTC().Format(time.RFC3339)
			}
			rows = append(rows, []string{s.Name, taken, s.Status.Version, s.Status.Trigger, fmt.Sprintf("%.1f MiB", float64(s.Status.Size)/(1<<20)), s.Status.Machine, s.Status.URL})
		}
		return output.Table(a.stdout, []string{"NAME", "TAKEN", "VERSION", "TRIGGER", "SIZE", "MACHINE", "URL"}, rows)
	}
	return cmd
}

func (a *app) listSnapshots(ctx context.Context, cluster string, from *bucketOptions) (all []v1.EtcdSnapshot, err error) {
	if from.url == "" {
		to, _, err := a.findCluster(ctx, cluster)
		if err != nil {
			return nil, err
		}
		list, err := to.EtcdSnapshots(to.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		all = slices.DeleteFunc(list.Items, func(s v1.EtcdSnapshot) bool { return s.Spec.ClusterName != cluster })
	} else if all, err = from.list(ctx, cluster); err != nil {
		return nil, err
	}
	slices.SortStableFunc(all, func(a, b v1.EtcdSnapshot) int {
		return cmp.Or(a.Status.TakenAt, &metav1.Time{}).Compare(cmp.Or(b.Status.TakenAt, &metav1.Time{}).Time)
	})
	return all, nil
}

func (a *app) snapshotDelete() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME SNAPSHOT", Short: "Delete a snapshot, on its machine and in S3", Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeCluster}
	a.yesFlag(cmd)
	limited := timeoutFlag(cmd, 2*time.Minute)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, _, err := a.findCluster(ctx, args[0])
		if err != nil {
			return err
		}
		found, err := to.EtcdSnapshots(to.Namespace).Get(ctx, args[1], metav1.GetOptions{})
		if err != nil || found.Spec.ClusterName != args[0] {
			return cmp.Or(err, fmt.Errorf("snapshot %s belongs to cluster %s", found.Name, found.Spec.ClusterName))
		}
		if err := a.confirm(ctx, a.yes, "Delete every copy of "+found.Name+"?"); err != nil {
			return err
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, v1.AnnotationDeleteSnapshot)
		object, err := resourceOf(to, named("EtcdSnapshot", to.Namespace, found.Name)).Patch(ctx, found.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
		if err != nil {
			return err
		}
		return a.awaitGone(ctx, to, object)
	}
	return cmd
}
