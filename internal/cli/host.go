package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	sshdriver "slipway.dev/slipway/internal/drivers/ssh"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/security/sshkey"
	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (a *app) host() *cobra.Command {
	cmd := &cobra.Command{Use: "host", Short: "Store SSH keys, and empty a server of RKE1"}
	cmd.AddCommand(a.hostKey(), a.hostClean())
	return cmd
}

func (a *app) hostKey() *cobra.Command {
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
			err = sshkey.Complete(data, func() string { return a.passphrase(args[1]) })
		}
		if err != nil {
			return exit.Usage(fmt.Errorf("%s: %w", args[1], err))
		}
		to, err := a.flags.Connect()
		if err != nil {
			return err
		}
		secret := applycorev1.Secret(args[0], to.Namespace).WithType(v1.SecretTypeSSH).WithData(data)
		if _, err := to.Kube.CoreV1().Secrets(to.Namespace).Apply(cmd.Context(), secret, metav1.ApplyOptions{FieldManager: fieldManager, Force: true}); err != nil {
			return err
		}
		a.say("secret/%s stored", args[0])
		return retryMachines(cmd.Context(), to, to.Namespace, "")
	}
	return cmd
}

func (a *app) hostClean() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clean --rke1 HOST",
		Short: "Empty a Host of the RKE1 node that it was, and stop its Docker",
		Args:  cobra.ExactArgs(1),
	}
	limited := timeoutFlag(cmd, 10*time.Minute)
	rke1 := cmd.Flags().Bool("rke1", false, "what to remove")
	a.yesFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if !*rke1 {
			return exit.Usage(errors.New("give --rke1"))
		}
		ctx, cancel := limited()
		defer cancel()
		to, err := a.flags.Connect()
		if err != nil {
			return err
		}
		host, err := to.Hosts(to.Namespace).Get(ctx, args[0], metav1.GetOptions{})
		if err != nil {
			return err
		}
		if err := a.confirmUnchanged(ctx, a.yes, to, "Host", host.Name, fmt.Sprintf("End the pods on %s, delete its Kubernetes and etcd data, and switch off its Docker?", host.Spec.Address)); err != nil {
			return err
		}
		if err := a.steps.Run("Emptying "+host.Name, func() error { return sshdriver.CleanRKE1(ctx, to.Client, host) }); err != nil {
			return err
		}
		a.say("host/%s is empty. Snapshots in /opt/rke/etcd-snapshots are kept.", host.Name)
		return retryMachines(ctx, to, to.Namespace, "")
	}
	return cmd
}

// requireKeys refuses Hosts whose key is neither among the documents nor stored.
func requireKeys(ctx context.Context, to *target.Target, documents []*manifest.Document) (missing error) {
	known := map[string]bool{}
	for _, d := range documents {
		known[d.Object.GetNamespace()+"/"+d.String()] = true
	}
	for _, d := range documents {
		for _, path := range [][]string{{"spec", "credentialSecret"}, {"spec", "bastion", "credentialSecret"}} {
			name, _, _ := unstructured.NestedString(d.Object.Object, path...)
			if id := d.Object.GetNamespace() + "/secret/" + name; d.Object.GetKind() == "Host" && name != "" && !known[id] {
				known[id] = true
				if _, err := to.Kube.CoreV1().Secrets(d.Object.GetNamespace()).Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
					store := remedy.Command(d.Object.GetNamespace(), "host", "key", name, "FILE")
					missing = errors.Join(missing, fmt.Errorf("%s has no key; store it with `%s`, and run this again", d, store))
				}
			}
		}
	}
	return exit.Usage(missing)
}

// unfitHosts returns all that is wrong with a new cluster's servers, once each has been judged.
func unfitHosts(machines []v1.Machine) (unfit error) {
	for _, m := range machines {
		ready := conditions.Get(m.Status.Conditions, v1.ConditionReady)
		switch {
		case m.Spec.Driver != sshdriver.Name || m.Spec.ProviderID != "" || ready.Reason == "Throttled":
		case ready.Reason != v1.ReasonError || m.Annotations[v1.AnnotationRetry] != "":
			return nil
		default:
			_, cause, _ := strings.Cut(ready.Message, "instance: ")
			unfit = errors.Join(unfit, errors.New(cmp.Or(cause, ready.Message)))
		}
	}
	if unfit != nil {
		return finalError{fmt.Errorf("no host has been changed, and the server keeps trying:\n%w", unfit)}
	}
	return nil
}
