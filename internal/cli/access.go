package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/agent/agentdial"
	"slipway.dev/slipway/internal/balancer"
	"slipway.dev/slipway/internal/builtin"
	"slipway.dev/slipway/internal/check"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/driverargs"
	"slipway.dev/slipway/internal/loopback"
	"slipway.dev/slipway/internal/nodeplan"
	"slipway.dev/slipway/internal/pki"
	"slipway.dev/slipway/internal/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/join"
	"slipway.dev/slipway/pkg/store"
)

// findCluster connects and reads a Cluster.
func (a *app) findCluster(ctx context.Context, name string) (*target.Target, *v1.Cluster, error) {
	to, err := a.flags.Connect()
	if err != nil {
		return nil, nil, err
	}
	cluster, err := to.Clusters(to.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = cmp.Or(requireServer(to), fmt.Errorf("there is no cluster %q in namespace %s; `slipway get -A` lists all", name, to.Namespace))
	}
	return to, cluster, err
}

func (a *app) clusterKubeconfig(ctx context.Context, name string) (*v1.Cluster, []byte, error) {
	to, cluster, err := a.findCluster(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	secret, err := to.Kube.CoreV1().Secrets(to.Namespace).Get(ctx, v1.KubeconfigSecretName(name), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && cluster.Spec.Engine.Driver == "local":
		return nil, nil, errors.New("that is the management cluster itself; `slipway kubeconfig --management` prints your own kubeconfig for it")
	case apierrors.IsNotFound(err), err == nil && secret.Type != v1.SecretTypeKubeconfig:
		return nil, nil, fmt.Errorf("cluster %s has no kubeconfig yet: %s", name, cmp.Or(cluster.Status.Message, noServer))
	case err != nil:
		return nil, nil, err
	}
	return cluster, secret.Data[v1.KubeconfigKey], nil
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
			text, err = a.issueKubeconfig(cmd.Context(), args[0], identity)
		case *management:
			text, err = a.managementKubeconfig()
		default:
			_, text, err = a.clusterKubeconfig(cmd.Context(), args[0])
		}
		if err == nil {
			_, err = a.stdout.Write(text)
		}
		return err
	}
	return cmd
}

// issueKubeconfig returns the admin's kubeconfig with another credential in it.
func (a *app) issueKubeconfig(ctx context.Context, name string, identity drivers.Identity) ([]byte, error) {
	if identity.User == "" && identity.Groups == nil {
		identity.Groups = []string{nodeplan.AdminGroup}
	}
	identity.User = cmp.Or(identity.User, "slipway-user")
	cluster, text, err := a.clusterKubeconfig(ctx, name)
	if err != nil {
		return nil, err
	}
	to, err := a.flags.Connect()
	if err != nil {
		return nil, err
	}
	engine, _ := builtin.New(ctx, builtin.Options{Clock: clock.RealClock{}}).Registry.Engine(cluster.Status.Driver)
	issuer, ok := engine.(drivers.Issuer)
	if !ok {
		return nil, fmt.Errorf("the %s engine issues no credentials", cluster.Status.Driver)
	}
	state, err := store.New(to.Kube.CoreV1()).Load(ctx, cluster.Namespace, name)
	if err != nil {
		return nil, err
	}
	cert, key, err := issuer.Issue(ctx, drivers.Request{Cluster: driverargs.Ref(cluster), State: state.Engine}, identity)
	config, loadErr := clientcmd.Load(text)
	if err = cmp.Or(err, loadErr); err != nil {
		return nil, err
	}
	user := identity.User + "@" + name
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: cert, ClientKeyData: key}}
	for _, c := range config.Contexts {
		c.AuthInfo = user
	}
	return clientcmd.Write(*config)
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
	dial := agentdial.API(builtin.New(ctx, builtin.Options{Management: to.Client}).Registry, machines)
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
		cluster, kubeconfig, err := a.clusterKubeconfig(ctx, args[0])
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
