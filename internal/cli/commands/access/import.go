package access

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/importer"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/drivers/imported"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (c commands) importCluster() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import NAME --from-kubeconfig FILE",
		Short: "Watch a cluster that was created elsewhere",
		Long: "Watch a cluster that was created elsewhere. The kubeconfig is used here, once, to create a service account in that cluster. " +
			"Only the account's token is stored.",
		Example: "  slipway import legacy --from-kubeconfig ~/.kube/config --from-context production",
		Args:    cobra.ExactArgs(1),
	}
	limited := await.TimeoutFlag(cmd, 5*time.Minute)
	path := cmd.Flags().String("from-kubeconfig", "", "an administrator's kubeconfig of the cluster, or - for standard input")
	from := cmd.Flags().String("from-context", "", "its context (default its current one)")
	role := cmd.Flags().String("cluster-role", "view", `a ClusterRole for the account, in addition to the permission to watch Nodes; "" for none`)
	wait := cmd.Flags().Bool("wait", false, "wait until the server sees the cluster")
	cobra.CheckErr(cmd.MarkFlagRequired("from-kubeconfig"))
	c.ui.YesFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		file, text, err := c.ui.Load(*path)
		if err != nil {
			return exit.Usage(err)
		}
		source, err := importer.Open(text, filepath.Dir(*path), *from)
		if err != nil {
			return exit.Usage(fmt.Errorf("%s: %w", file, err))
		}
		to, err := c.flags.Connect()
		if err != nil {
			return err
		}
		if err := c.register(ctx, to, source, importer.Account{Namespace: to.Namespace, Name: args[0], Role: *role}); err != nil || !*wait {
			return err
		}
		return c.wait.Cluster(ctx, to, to.Namespace, args[0])
	}
	return cmd
}

// register tries its writes to the management cluster in a dry run before it creates anything in the imported cluster.
func (c commands) register(ctx context.Context, to *target.Target, source *importer.Source, account importer.Account) error {
	cluster, err := c.clusterToImport(ctx, to, source, account.Name)
	if err != nil {
		return err
	}
	store := func(kubeconfig []byte, dryRun ...string) error {
		if cluster.ResourceVersion == "" && dryRun != nil {
			if _, err := to.Clusters(to.Namespace).Create(ctx, cluster, metav1.CreateOptions{DryRun: dryRun}); err != nil {
				return err
			}
		}
		secret := applycorev1.Secret(cluster.Spec.Engine.CredentialSecret, to.Namespace).WithType(v1.SecretTypeKubeconfig).
			WithLabels(map[string]string{v1.LabelCluster: cluster.Name}).WithData(map[string][]byte{v1.KubeconfigKey: kubeconfig})
		_, err := to.Kube.CoreV1().Secrets(to.Namespace).Apply(ctx, secret, metav1.ApplyOptions{FieldManager: target.FieldManager, Force: true, DryRun: dryRun})
		return err
	}
	if err := store(nil, metav1.DryRunAll); apierrors.IsInvalid(err) {
		return exit.Usage(err)
	} else if err != nil {
		return err
	}
	kubeconfig, err := c.createAccount(ctx, source, account)
	if err != nil {
		return fmt.Errorf("%s: %w", source.Server(), err)
	}
	if err = store(kubeconfig); err == nil && cluster.ResourceVersion == "" {
		_, err = to.Clusters(to.Namespace).Create(ctx, cluster, metav1.CreateOptions{FieldManager: target.FieldManager})
	}
	if err == nil {
		c.ui.Say("cluster/%s imported", cluster.Name)
	}
	return err
}

// clusterToImport returns the existing Cluster, or else the one to create.
func (c commands) clusterToImport(ctx context.Context, to *target.Target, source *importer.Source, name string) (*v1.Cluster, error) {
	if err := service.Installed(to.Client); err != nil {
		return nil, err
	}
	cluster, err := to.Clusters(to.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		cluster = &v1.Cluster{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       v1.ClusterSpec{Engine: v1.Engine{Driver: imported.Name, CredentialSecret: name + "-import"}},
		}
		if secret, err := to.Kube.CoreV1().Secrets(to.Namespace).Get(ctx, name+"-import", metav1.GetOptions{}); err == nil && secret.Labels[v1.LabelCluster] != name {
			return nil, fmt.Errorf("the Secret %s already exists, and no import created it; delete it or choose another name", secret.Name)
		}
		return cluster, nil
	case err != nil:
		return nil, err
	case cluster.Spec.Engine.Driver != imported.Name:
		return nil, fmt.Errorf("cluster %s exists, and is run by the %s engine; choose another name", name, cluster.Spec.Engine.Driver)
	case cluster.DeletionTimestamp != nil:
		return nil, fmt.Errorf("cluster %s is being deleted; import it when it is gone", name)
	case cluster.Spec.Engine.CredentialSecret != name+"-import":
		return nil, fmt.Errorf("cluster %s exists, with a kubeconfig of your own in Secret %s; delete the Cluster first, which leaves the cluster as it is",
			name, cluster.Spec.Engine.CredentialSecret)
	case cluster.Status.APIEndpoint != "" && cluster.Status.APIEndpoint != source.Server() && !c.ui.Yes:
		return nil, exit.Usage(fmt.Errorf("cluster %s is at %s and not at %s; give --yes if it has moved", name, cluster.Status.APIEndpoint, source.Server()))
	}
	return cluster, nil
}

func (c commands) createAccount(ctx context.Context, source *importer.Source, account importer.Account) (kubeconfig []byte, err error) {
	var expires time.Time
	err = c.ui.Steps.Run(fmt.Sprintf("Creating the service account %s/%s", importer.Namespace, account), func() error {
		if err := source.Grant(ctx, account); err != nil {
			return err
		}
		var token string
		if token, expires, err = source.Token(ctx, account); err == nil {
			kubeconfig, err = source.Kubeconfig(account.Name, token)
		}
		if err != nil {
			return err
		}
		// New permissions take a moment to reach every API server.
		refused := fmt.Errorf("the token of %s is refused, perhaps by a proxy that has its own accounts; use the API server's own address", account)
		ctx, cancel := context.WithTimeoutCause(ctx, 30*time.Second, refused)
		defer cancel()
		return c.wait.Poll(ctx, func() (string, error) {
			if err := importer.Try(ctx, kubeconfig); err != nil {
				return err.Error(), nil //nolint:nilerr // The error is shown as the reason for the wait.
			}
			return "", nil
		})
	})
	if err == nil && !expires.IsZero() {
		c.ui.Tell("The cluster gives only tokens that expire. Run this again before %s.", expires.Local().Format(time.DateTime))
	}
	if err == nil && source.Unverified() {
		c.ui.Tell("The kubeconfig does not check the API server's certificate, and so the server will not either.")
	}
	return kubeconfig, err
}
