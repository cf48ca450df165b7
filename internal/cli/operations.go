package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// awaitRequest waits until an Operation or an EtcdSnapshot is done or held. It sits out two failures.
func (a *app) awaitRequest(ctx context.Context, to *target.Target, request *unstructured.Unstructured, step string) error {
	const patience = 3
	var failures int
	var failingSince time.Time
	return a.steps.Run(step, func() error {
		return a.poll(ctx, func() (string, error) {
			seen, err := resourceOf(to, request).Get(ctx, request.GetName(), metav1.GetOptions{})
			if err != nil {
				return "", err
			}
			phase, _, _ := unstructured.NestedString(seen.Object, "status", "phase")
			message, _, _ := unstructured.NestedString(seen.Object, "status", "message")
			observed, _, _ := unstructured.NestedInt64(seen.Object, "status", "observedGeneration")
			if !strings.HasPrefix(message, v1.RetryingAfter) {
				failingSince = time.Time{}
			} else if failingSince.IsZero() {
				failures, failingSince = failures+1, time.Now()
			}
			switch v1.OperationPhase(phase) {
			case v1.OperationSucceeded:
				return "", nil
			case v1.OperationFailed:
				return "", finalError{errors.New(message)}
			case v1.OperationHeld:
				return map[bool]string{true: noServer}[observed < seen.GetGeneration()], nil
			}
			if !failingSince.IsZero() && (failures >= patience || time.Since(failingSince) > time.Minute) {
				return "", finalError{fmt.Errorf("the server keeps %s", message)}
			}
			return cmp.Or(message, noServer), nil
		})
	})
}

func (a *app) operate(ctx context.Context, to *target.Target, spec v1.OperationSpec, wait bool, step string) error {
	o, err := serviceOf(to).Operate(ctx, to.Namespace, spec)
	if err != nil {
		return err
	}
	return a.follow(ctx, to, o, wait, step)
}

func (a *app) follow(ctx context.Context, to *target.Target, o *v1.Operation, wait bool, step string) (err error) {
	if !wait {
		a.say("operation/%s is requested", o.Name)
		a.tell("`%s` shows whether it runs, waits or has been refused.", a.suggest(o.Namespace, "get", "operation", o.Name))
		return nil
	}
	if err := a.awaitRequest(ctx, to, named("Operation", o.Namespace, o.Name), step); err != nil {
		if ctx.Err() != nil {
			a.tell("operation/%s stays requested; `%s` withdraws it if it has changed nothing yet.", o.Name, a.suggest(o.Namespace, "delete", "operation", o.Name))
		}
		return fmt.Errorf("operation/%s: %w", o.Name, err)
	}
	if o, err = to.Operations(o.Namespace).Get(ctx, o.Name, metav1.GetOptions{}); err == nil {
		a.say("operation/%s %s", o.Name, strings.TrimSuffix(strings.ToLower(string(o.Status.Phase))+": "+o.Status.Message, ": "))
	}
	return err
}

func (a *app) rotateCerts() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate-certs NAME",
		Short: "Renew a cluster's certificates now, or replace its authorities and keys",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: a.completeCluster,
	}
	a.yesFlag(cmd)
	limited, wait := timeoutFlag(cmd, longWork), cmd.Flags().Bool("wait", true, "wait until it is done or held")
	all := cmd.Flags().Bool("ca", false, "replace the certificate authorities and both keys; every kubeconfig from before stops working")
	encryption := cmd.Flags().Bool("encryption-key", false, "replace the key that Secrets are encrypted under")
	signing := cmd.Flags().Bool("service-account-key", false, "replace the key that signs service account tokens")
	holdAfter := cmd.Flags().String("hold-after", "", "hold after the phase Trust or Reissue, until --continue")
	resume := cmd.Flags().Bool("continue", false, "go on with a rotation that is held")
	for _, flag := range []string{"ca", "encryption-key", "service-account-key"} {
		cmd.MarkFlagsMutuallyExclusive("continue", flag)
	}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		spec := v1.OperationSpec{ClusterName: args[0], Type: v1.OperationRotate, HoldAfter: map[string]string{"trust": "Trust", "reissue": "Reissue"}[strings.ToLower(*holdAfter)]}
		for key, wanted := range map[v1.Key]bool{v1.KeyAuthorities: *all, v1.KeyEncryption: *all || *encryption, v1.KeyServiceAccount: *all || *signing} {
			if wanted {
				spec.Keys = append(spec.Keys, key)
			}
		}
		if slices.Sort(spec.Keys); *holdAfter != "" && (spec.HoldAfter == "" || len(spec.Keys) == 0 && !*resume) {
			return exit.Usage(errors.New("--hold-after takes Trust or Reissue, and is for a rotation of keys"))
		}
		ctx, cancel := limited()
		defer cancel()
		to, cluster, err := a.findCluster(ctx, args[0])
		if err != nil {
			return err
		}
		step := "Rotating the certificates of " + cluster.Name
		if *resume {
			return a.continueRotation(ctx, to, spec, *wait, step)
		}
		question := "The control plane restarts, one machine at a time. Go on?"
		if len(spec.Keys) > 0 {
			question = "The old keys will stop working, and the control plane restarts, one machine at a time. Go on?"
		}
		if *all {
			question = "Every kubeconfig and stored service account token of this cluster will stop working. Go on?"
		}
		// New certificates from the same keys destroy nothing, so only a person is asked about them.
		harmless := len(spec.Keys) == 0 && a.person() == nil
		if err := a.confirmUnchanged(ctx, a.yes || harmless, to, "Cluster", cluster.Name, question); err != nil {
			return err
		}
		return a.operate(ctx, to, spec, *wait, step)
	}
	return cmd
}

func (a *app) continueRotation(ctx context.Context, to *target.Target, spec v1.OperationSpec, wait bool, step string) error {
	o, err := serviceOf(to).OpenOperation(ctx, to.Namespace, spec.ClusterName, func(other v1.OperationSpec) bool { return other.Type == v1.OperationRotate && len(other.Keys) > 0 })
	if o == nil {
		return cmp.Or(err, fmt.Errorf("cluster %s has no unfinished rotation of keys", spec.ClusterName))
	}
	patch := fmt.Sprintf(`{"spec":{"holdAfter":%s}}`, strings.Replace(strconv.Quote(spec.HoldAfter), `""`, "null", 1))
	if o, err = to.Operations(o.Namespace).Patch(ctx, o.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
		return err
	}
	return a.follow(ctx, to, o, wait, step)
}

func (a *app) node() *cobra.Command {
	cmd := &cobra.Command{Use: "node", Short: "Take a machine out of service and back; on a node, look after it with no management plane"}
	cmd.AddGroup(&cobra.Group{ID: "managed", Title: "Through the management plane:"}, &cobra.Group{ID: "local", Title: "As root on the node itself:"})
	for kind, short := range map[v1.OperationType]string{
		v1.OperationMaintain: "Drain a machine, within quorum and budget, and leave it alone until it is resumed",
		v1.OperationResume:   "Put a machine back in service",
		v1.OperationReboot:   "Drain a machine, reboot it and put it back in service",
	} {
		sub := &cobra.Command{Use: strings.ToLower(string(kind)) + " MACHINE", Short: short, Args: cobra.ExactArgs(1), GroupID: "managed", ValidArgsFunction: a.completeMachine}
		a.yesFlag(sub)
		limited, wait := timeoutFlag(sub, longWork), sub.Flags().Bool("wait", true, "wait until it is done")
		sub.RunE = func(_ *cobra.Command, args []string) error {
			ctx, cancel := limited()
			defer cancel()
			to, m, err := a.findMachine(ctx, args[0])
			if err != nil {
				return err
			}
			if err := a.confirmUnchanged(ctx, a.yes || kind != v1.OperationReboot, to, "Machine", m.Name, "Drain and reboot "+m.Name+"?"); err != nil {
				return err
			}
			return a.operate(ctx, to, v1.OperationSpec{ClusterName: m.Spec.ClusterName, Type: kind, Machine: m.Name}, *wait, string(kind)+" "+m.Name)
		}
		cmd.AddCommand(sub)
	}
	for _, sub := range a.localCommands() {
		sub.GroupID = "local"
		cmd.AddCommand(sub)
	}
	return cmd
}

func (a *app) findMachine(ctx context.Context, name string) (*target.Target, *v1.Machine, error) {
	to, err := a.flags.Connect()
	if err != nil {
		return nil, nil, err
	}
	m, err := to.Machines(to.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("there is no machine %q in namespace %s; `%s` lists them", name, to.Namespace, a.suggest(to.Namespace, "get", "machines"))
	}
	return to, m, err
}

func (a *app) completeMachine(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.completeNames(cmd.Context(), "Machine"), cobra.ShellCompDirectiveNoFileComp
}
