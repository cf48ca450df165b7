package snapshots

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (c commands) snapshotRestore() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore NAME SNAPSHOT",
		Short: "Restore a cluster from a snapshot, or recreate it from a bucket and its key",
		Example: "  slipway snapshot restore dev dev-20270101-120000\n" +
			"  slipway snapshot restore dev dev-20270101-120000 --from s3://backups --key-file dev.key",
		Args: cobra.ExactArgs(2), ValidArgsFunction: c.flags.CompleteCluster,
	}
	c.ui.YesFlag(cmd)
	limited := await.TimeoutFlag(cmd, await.LongTimeout)
	from := bucketFlags(cmd)
	wait := cmd.Flags().Bool("wait", true, "wait until the cluster is ready")
	keyFile := cmd.Flags().String("key-file", "", "a file with the snapshot's key, if the management cluster does not have it")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		spec := v1.OperationSpec{ClusterName: args[0], Type: v1.OperationRestore, Snapshot: args[1]}
		var key string
		if err := snapshot.CheckName(spec.Snapshot); err != nil {
			return exit.Usage(err)
		}
		if *keyFile != "" {
			if key, err = console.ReadValue(*keyFile); err != nil {
				return err
			}
		}
		ctx, cancel := limited()
		defer cancel()
		var to *target.Target
		if from.url != "" {
			to, err = c.recreate(ctx, spec, from, key)
		} else if to, _, err = c.flags.FindCluster(ctx, spec.ClusterName); err == nil {
			err = c.confirmRestore(ctx, to, spec.ClusterName)
		}
		if err == nil && key != "" {
			spec.KeySecret = spec.ClusterName + "-restore-key"
			secret := corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: spec.KeySecret},
				Type:       v1.SecretTypeSnapshotKey,
				Data:       map[string][]byte{v1.SnapshotKey: []byte(key)},
			}
			err = putSecret(ctx, to, secret, true)
		}
		if err != nil {
			return err
		}
		if err := c.wait.Operate(ctx, to, spec, *wait, "Restoring "+spec.Snapshot); err != nil || !*wait {
			return err
		}
		return c.finishRestore(ctx, to, spec.ClusterName)
	}
	return cmd
}

func (c commands) confirmRestore(ctx context.Context, to *target.Target, cluster string) error {
	question := fmt.Sprintf("Cluster %s will lose all that was written since the snapshot. "+
		"A snapshot of its present data is taken first, if etcd can give one. Go on?", cluster)
	return consent.ConfirmUnchanged(ctx, c.ui, c.ui.Yes, to, "Cluster", cluster, question)
}

// finishRestore waits for the restored cluster, and then ends a version hold by putting the snapshot's version into the spec.
func (c commands) finishRestore(ctx context.Context, to *target.Target, name string) error {
	// The Operation's status is written a moment before the Cluster's, which may still have the failure that led to the restore.
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 30*time.Second, true, func(ctx context.Context) (bool, error) {
		cluster, err := to.Clusters(to.Namespace).Get(ctx, name, metav1.GetOptions{})
		return err == nil && cluster.Status.Operation != v1.OperationRestore, err
	})
	if err := c.wait.Cluster(ctx, to, to.Namespace, name); err != nil {
		return err
	}
	cluster, err := to.Clusters(to.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || cluster.Status.VersionHold == nil {
		return err
	}
	hold := cluster.Status.VersionHold
	edit, err := to.Service().Clusters().Upgrade(ctx, cluster, service.UpgradeRequest{Version: hold.Version})
	if err == nil && len(edit.Takeovers()) > 0 {
		// A GitOps tool would revert to the newer version, and that edit would start the upgrade.
		err = fmt.Errorf("%s manages it", edit.Takeovers()[0].Manager)
	}
	if err == nil {
		// The restore has been confirmed, and this edit only records its version.
		confirmed := *c.ui
		confirmed.Yes = true
		_, err = consent.Commit(ctx, &confirmed, edit)
	}
	if err != nil {
		c.ui.Tell("Cluster %s is ready and stays on %s. spec.version is still %s: %s\nSet it to %s in the cluster's file.",
			name, hold.Version, hold.SpecVersion, err.Error(), hold.Version)
		return nil //nolint:nilerr // The restore has succeeded, and the hold keeps its version.
	}
	c.ui.Tell("spec.version is %s again, as the snapshot has it; set it in the cluster's file too.", hold.Version)
	return c.wait.Cluster(ctx, to, to.Namespace, name)
}

// putSecret creates a Secret. An existing one is overwritten only if replace is true.
func putSecret(ctx context.Context, to *target.Target, secret corev1.Secret, replace bool) error {
	secrets := to.Kube.CoreV1().Secrets(to.Namespace)
	_, err := secrets.Create(ctx, &secret, metav1.CreateOptions{FieldManager: target.FieldManager})
	if !apierrors.IsAlreadyExists(err) {
		return err
	} else if !replace {
		return nil
	}
	_, err = secrets.Update(ctx, &secret, metav1.UpdateOptions{FieldManager: target.FieldManager})
	return err
}
