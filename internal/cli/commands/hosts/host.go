package hosts

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	sshdriver "slipway.dev/slipway/internal/drivers/ssh"
	"slipway.dev/slipway/internal/security/sshkey"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (c commands) host() *cobra.Command {
	cmd := &cobra.Command{Use: "host", Short: "Store SSH keys, and remove RKE1 from a server"}
	cmd.AddCommand(c.hostKey(), c.hostClean())
	return cmd
}

func (c commands) hostKey() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key SECRET FILE",
		Short: "Store a private SSH key in a Secret that Hosts can name",
		Long:  "Store a private SSH key in a Secret that Hosts can name. Its passphrase is asked for, or taken from SLIPWAY_SSH_PASSPHRASE.",
		Args:  cobra.ExactArgs(2),
	}
	certificate := cmd.Flags().String("certificate", "", "the key's SSH certificate (default FILE-cert.pub, if there is one)")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		key, err := sshkey.ReadFile(args[1])
		data := map[string][]byte{"privateKey": key}
		if text, certErr := sshkey.ReadFile(cmp.Or(*certificate, args[1]+"-cert.pub")); certErr == nil {
			data["certificate"] = text
		} else if *certificate != "" {
			return exit.Usage(fmt.Errorf("%s: %w", *certificate, certErr))
		}
		if err == nil {
			err = sshkey.Complete(data, func() string { return c.ui.Passphrase(args[1]) })
		}
		if err != nil {
			return exit.Usage(fmt.Errorf("%s: %w", args[1], err))
		}
		to, err := c.flags.Connect()
		if err != nil {
			return err
		}
		secret := applycorev1.Secret(args[0], to.Namespace).WithType(v1.SecretTypeSSH).WithData(data)
		options := metav1.ApplyOptions{FieldManager: target.FieldManager, Force: true}
		if _, err := to.Kube.CoreV1().Secrets(to.Namespace).Apply(cmd.Context(), secret, options); err != nil {
			return err
		}
		c.ui.Say("secret/%s stored", args[0])
		return to.Service().Clusters().RetryMachines(cmd.Context(), to.Namespace, "")
	}
	return cmd
}

func (c commands) hostClean() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clean --rke1 HOST",
		Short: "Remove the RKE1 node from a Host, and stop its Docker",
		Args:  cobra.ExactArgs(1),
	}
	limited := await.TimeoutFlag(cmd, 10*time.Minute)
	rke1 := cmd.Flags().Bool("rke1", false, "what to remove")
	c.ui.YesFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if !*rke1 {
			return exit.Usage(errors.New("give --rke1"))
		}
		ctx, cancel := limited()
		defer cancel()
		to, err := c.flags.Connect()
		if err != nil {
			return err
		}
		host, err := to.Hosts(to.Namespace).Get(ctx, args[0], metav1.GetOptions{})
		if err != nil {
			return err
		}
		question := fmt.Sprintf("Stop the pods on %s, delete its Kubernetes and etcd data, and disable its Docker?", host.Spec.Address)
		if err := consent.ConfirmUnchanged(ctx, c.ui, c.ui.Yes, to, "Host", host.Name, question); err != nil {
			return err
		}
		if err := c.ui.Steps.Run("Cleaning "+host.Name, func() error { return sshdriver.CleanRKE1(ctx, to.Client, host) }); err != nil {
			return err
		}
		c.ui.Say("host/%s is empty. Snapshots in /opt/rke/etcd-snapshots are kept.", host.Name)
		return to.Service().Clusters().RetryMachines(ctx, to.Namespace, "")
	}
	return cmd
}
