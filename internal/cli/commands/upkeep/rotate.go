package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/consent"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (c commands) rotateCerts() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate-certs NAME",
		Short: "Renew a cluster's certificates now, or replace its certificate authorities (CAs) and keys",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: c.flags.CompleteCluster,
	}
	c.ui.YesFlag(cmd)
	limited := await.TimeoutFlag(cmd, await.LongTimeout)
	wait := cmd.Flags().Bool("wait", true, "wait until it is done or held")
	all := cmd.Flags().Bool("ca", false, "replace the certificate authorities and both keys; every kubeconfig from before stops working")
	encryption := cmd.Flags().Bool("encryption-key", false, "replace the key that Secrets are encrypted under")
	signing := cmd.Flags().Bool("service-account-key", false, "replace the key that signs service account tokens")
	holdAfter := cmd.Flags().String("hold-after", "", "hold after the phase Trust or Reissue, until --continue")
	resume := cmd.Flags().Bool("continue", false, "continue a rotation that is held")
	for _, flag := range []string{"ca", "encryption-key", "service-account-key"} {
		cmd.MarkFlagsMutuallyExclusive("continue", flag)
	}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		phases := map[string]string{"trust": "Trust", "reissue": "Reissue"}
		spec := v1.OperationSpec{ClusterName: args[0], Type: v1.OperationRotate, HoldAfter: phases[strings.ToLower(*holdAfter)]}
		for key, wanted := range map[v1.Key]bool{v1.KeyAuthorities: *all, v1.KeyEncryption: *all || *encryption, v1.KeyServiceAccount: *all || *signing} {
			if wanted {
				spec.Keys = append(spec.Keys, key)
			}
		}
		slices.Sort(spec.Keys)
		if *holdAfter != "" && (spec.HoldAfter == "" || len(spec.Keys) == 0 && !*resume) {
			return exit.Usage(errors.New("--hold-after takes Trust or Reissue, and is for a rotation of keys"))
		}
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := c.flags.FindCluster(ctx, args[0])
		if err != nil {
			return err
		}
		step := "Rotating the certificates of " + cluster.Name
		if *resume {
			return c.continueRotation(ctx, to, spec, *wait, step)
		}
		question := "The control plane restarts, one machine at a time. Go on?"
		if len(spec.Keys) > 0 {
			question = "The old keys will stop working, and the control plane restarts, one machine at a time. Go on?"
		}
		if *all {
			question = "Every kubeconfig and stored service account token of this cluster will stop working. Go on?"
		}
		// New certificates from the same keys destroy nothing, so they need confirmation only on a terminal.
		harmless := len(spec.Keys) == 0 && !c.ui.Attended()
		if err := consent.ConfirmUnchanged(ctx, c.ui, c.ui.Yes || harmless, to, "Cluster", cluster.Name, question); err != nil {
			return err
		}
		return c.wait.Operate(ctx, to, spec, *wait, step)
	}
	return cmd
}

func (c commands) continueRotation(ctx context.Context, to *target.Target, spec v1.OperationSpec, wait bool, step string) error {
	o, err := to.Service().Operations().Open(ctx, to.Namespace, spec.ClusterName, func(other v1.OperationSpec) bool {
		return other.Type == v1.OperationRotate && len(other.Keys) > 0
	})
	if o == nil {
		return cmp.Or(err, fmt.Errorf("cluster %s has no unfinished rotation of keys", spec.ClusterName))
	}
	patch := fmt.Sprintf(`{"spec":{"holdAfter":%s}}`, strings.Replace(strconv.Quote(spec.HoldAfter), `""`, "null", 1))
	o, err = to.Operations(o.Namespace).Patch(ctx, o.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: target.FieldManager})
	if err != nil {
		return err
	}
	return c.wait.Follow(ctx, to, o, wait, step)
}
