package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/internal/agent/agentdial"
	"slipway.dev/slipway/internal/balancer"
	"slipway.dev/slipway/internal/check"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/loopback"
	"slipway.dev/slipway/internal/nodeplan"
	"slipway.dev/slipway/internal/pki"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/join"
)

// kubeconfigFor returns the admin's if identity is nil.
func (a *app) kubeconfigFor(ctx context.Context, name string, identity *drivers.Identity) (*v1.Cluster, []byte, error) {
	to, cluster, err := a.findCluster(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	text, err := serviceOf(to).Kubeconfig(ctx, cluster, identity)
	return cluster, text, err
}

func (a *app) kubeconfig() *cobra.Command {
	cmd := &cobra.Command{Use: "kubeconfig NAME", Short: "Print a cluster's admin kubeconfig", Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeCluster}
	management := cmd.Flags().Bool("management", false, "print that of the management cluster")
	var identity drivers.Identity
	cmd.Flags().DurationVar(&identity.Lifetime, "ttl", time.Hour, "issue a credential that ends after so long, in place of the admin's")
	cmd.Flags().StringVar(&identity.User, "user", "", "issue one for this user, who has only the rights that the cluster gives them")
	cmd.Flags().StringSliceVar(&identity.Groups, "group", nil, "issue one with these groups; "+nodeplan.AdminGroup+" may do everything")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		var text []byte
		issued := cmd.Flags().Changed("ttl") || cmd.Flags().Changed("user") || cmd.Flags().Changed("group")
		switch {
		case *management == (len(args) == 1):
			return exit.Usage(errors.New("give either a cluster's name or --management"))
		case issued && (*management || identity.Lifetime < time.Second || identity.Lifetime > pki.Lifetime):
			return exit.Usage(errors.New("--ttl, --user and --group are for a cluster, and a credential lasts between a second and a year"))
		case issued:
			_, text, err = a.kubeconfigFor(cmd.Context(), args[0], &identity)
		case *management:
			text, err = a.managementKubeconfig()
		default:
			_, text, err = a.kubeconfigFor(cmd.Context(), args[0], nil)
		}
		if err == nil {
			_, err = a.stdout.Write(text)
		}
		return err
	}
	return cmd
}

func (a *app) managementKubeconfig() ([]byte, error) {
	loader, _, err := a.flags.Loader()
	if err != nil {
		return nil, err
	}
	config, err := loader.RawConfig()
	if err != nil {
		return nil, err
	}
	config.CurrentContext = cmp.Or(a.flags.Context, config.CurrentContext)
	if err := errors.Join(clientcmdapi.MinifyConfig(&config), clientcmdapi.FlattenConfig(&config)); err != nil {
		return nil, err
	}
	return clientcmd.Write(config)
}

// route points a config at a local port that leads through SSH, if that is how the cluster's control plane is reached.
func (a *app) route(ctx context.Context, cluster *v1.Cluster, config *rest.Config) error {
	to, err := a.flags.Connect()
	if err != nil {
		return err
	}
	list, err := to.Machines(cluster.Namespace).List(ctx, metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + cluster.Name})
	if err != nil {
		return err
	}
	var machines []*v1.Machine
	for i, m := range list.Items {
		// Tunnels end in the server.
		if m.Spec.Driver != join.Name {
			machines = append(machines, &list.Items[i])
		}
	}
	registry, err := service.Drivers(ctx, to.Client, "")
	if err != nil {
		return err
	}
	dial := agentdial.API(registry, machines)
	if dial == nil || cluster.Spec.Endpoint != nil && cluster.Spec.Endpoint.Host != "" {
		return nil
	}
	listener, err := loopback.Listen(0)
	if err != nil {
		return err
	}
	lb := &balancer.Balancer{DialTimeout: time.Minute, Dial: func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }}
	lb.Set([]string{cluster.Name}, nil)
	go lb.Serve(ctx, listener)
	config.Host, config.ServerName, config.Dial = "https://"+listener.Addr().String(), "kubernetes", nil
	return nil
}

func (a *app) check() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check NAME",
		Short: "Prove that a cluster works: pods, logs, exec, DNS and a Service across nodes",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: a.completeCluster,
	}
	limited := timeoutFlag(cmd, 3*time.Minute)
	image := cmd.Flags().String("image", "", "an image that has busybox, for a cluster that Slipway did not make")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx, cancel := limited()
		defer cancel()
		cluster, kubeconfig, err := a.kubeconfigFor(ctx, args[0], nil)
		if err != nil {
			return err
		}
		for _, config := range append(cluster.Spec.Machines(), v1.MachineConfig{Driver: cluster.Spec.Engine.Driver}) {
			if config.Driver == "simulated" {
				return fmt.Errorf("cluster %s is simulated, and so runs no pod", cluster.Name)
			}
		}
		config, err := workload.Config(kubeconfig)
		if err != nil {
			return err
		}
		if err := a.route(ctx, cluster, config); err != nil {
			return err
		}
		if err := check.Run(ctx, check.Options{Config: config, Domain: cluster.Spec.Network.Domain, Image: *image, Step: a.steps.Run}); err != nil {
			return err
		}
		a.say("Cluster %s passed every check.", cluster.Name)
		return nil
	}
	return cmd
}
