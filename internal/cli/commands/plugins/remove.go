package plugins

import (
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/target"
)

func (c commands) driverRemove() *cobra.Command {
	cmd := &cobra.Command{Use: "remove NAME", Short: "Remove a plugin that no cluster uses", Args: cobra.ExactArgs(1), ValidArgsFunction: c.completeDriver}
	limited := await.TimeoutFlag(cmd, time.Minute)
	c.ui.YesFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		to, err := c.flags.Connect()
		if err != nil {
			return err
		}
		d, err := to.Service().Plugins().Removable(ctx, args[0])
		if err != nil {
			return err
		}
		// `driver add` can restore an unused plugin, but not the list of namespaces that may use the server's identity.
		harmless := d.Spec.ServerIdentity == nil
		question := "Remove the driver " + d.Name + ", and its serverIdentity with it?"
		if err := consent.ConfirmUnchanged(ctx, c.ui, c.ui.Yes || harmless, to, "Driver", d.Name, question); err != nil {
			return err
		}
		if err := to.Drivers().Delete(ctx, d.Name, metav1.DeleteOptions{}); err != nil {
			return err
		}
		return c.wait.Gone(ctx, to, target.Object("Driver", "", d.Name))
	}
	return cmd
}
