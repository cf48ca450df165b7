package machines

import (
	"strings"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (c commands) node() *cobra.Command {
	cmd := &cobra.Command{Use: "node", Short: "Take a machine out of service and back; on a node, maintain it without the management cluster"}
	cmd.AddGroup(&cobra.Group{ID: "managed", Title: "Through the management cluster:"}, &cobra.Group{ID: "local", Title: "As root on the node itself:"})
	for kind, short := range map[v1.OperationType]string{
		v1.OperationMaintain: "Drain a machine, respecting quorum and PodDisruptionBudgets, and leave it alone until it is resumed",
		v1.OperationResume:   "Put a machine back in service",
		v1.OperationReboot:   "Drain a machine, reboot it and put it back in service",
	} {
		sub := &cobra.Command{
			Use:               strings.ToLower(string(kind)) + " MACHINE",
			Short:             short,
			Args:              cobra.ExactArgs(1),
			GroupID:           "managed",
			ValidArgsFunction: c.flags.CompleteMachine,
		}
		c.ui.YesFlag(sub)
		limited := await.TimeoutFlag(sub, await.LongTimeout)
		wait := sub.Flags().Bool("wait", true, "wait until it is done")
		sub.RunE = func(_ *cobra.Command, args []string) error {
			ctx, cancel := limited()
			defer cancel()
			to, m, err := c.flags.FindMachine(ctx, args[0])
			if err != nil {
				return err
			}
			if err := consent.ConfirmUnchanged(ctx, c.ui, c.ui.Yes || kind != v1.OperationReboot, to, "Machine", m.Name, "Drain and reboot "+m.Name+"?"); err != nil {
				return err
			}
			return c.wait.Operate(ctx, to, v1.OperationSpec{ClusterName: m.Spec.ClusterName, Type: kind, Machine: m.Name}, *wait, string(kind)+" "+m.Name)
		}
		cmd.AddCommand(sub)
	}
	for _, sub := range c.localCommands() {
		sub.GroupID = "local"
		cmd.AddCommand(sub)
	}
	return cmd
}
