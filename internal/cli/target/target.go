// Package target decides which management cluster and namespace a command acts on.
package target

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/sys/home"
)

// Flags are the flags that every command shares.
type Flags struct {
	Kubeconfig string
	Context    string
	// Namespace is the value of -n, or empty.
	Namespace string
}

// Register adds the flags to a set.
func (f *Flags) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.Kubeconfig, "kubeconfig", "", "kubeconfig of the management cluster (default $SLIPWAY_KUBECONFIG, else the embedded management plane)")
	flags.StringVar(&f.Context, "context", "", "kubeconfig context of the management cluster")
	flags.StringVarP(&f.Namespace, "namespace", "n", "", "namespace in the management cluster")
}

// Target is a management cluster and a namespace in it.
type Target struct {
	*client.Client
	// Namespace is that of -n, else of the context, else default.
	Namespace string
	// Embedded is true for the embedded management plane that slipway up starts.
	Embedded bool
}

// Named reports whether a flag or the environment names a management cluster.
func (f *Flags) Named() bool {
	return f.Kubeconfig != "" || f.Context != "" || os.Getenv("SLIPWAY_KUBECONFIG") != ""
}

// Loader returns the kubeconfig of the management cluster, and whether that is
// the embedded plane. kubectl's own files count only if --context names one of their contexts.
func (f *Flags) Loader() (clientcmd.ClientConfig, bool, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: f.Kubeconfig}
	if rules.ExplicitPath == "" {
		rules.ExplicitPath = os.Getenv("SLIPWAY_KUBECONFIG")
	}
	switch {
	case rules.ExplicitPath != "":
	case f.Context != "":
		rules = clientcmd.NewDefaultClientConfigLoadingRules()
	default:
		dir, err := home.Find()
		if err != nil {
			return nil, false, err
		}
		rules.ExplicitPath = dir.Kubeconfig()
		if _, err := os.Stat(rules.ExplicitPath); errors.Is(err, fs.ErrNotExist) {
			return nil, false, ErrNone
		}
	}
	config, err := rules.Load()
	if err != nil {
		return nil, false, exit.Usage(fmt.Errorf("read the management cluster's kubeconfig: %w", err))
	}
	overrides := &clientcmd.ConfigOverrides{}
	overrides.Context.Namespace = f.Namespace
	return clientcmd.NewNonInteractiveClientConfig(*config, f.Context, overrides, rules), !f.Named(), nil
}

// ErrNone means that no management cluster is named and there is no embedded plane.
var ErrNone = errors.New("no management cluster: run `slipway up`, or name one with --kubeconfig or SLIPWAY_KUBECONFIG")

// Connect returns the management cluster: the one that is named, else the
// embedded plane, else the one that this process runs in.
func (f *Flags) Connect() (*Target, error) {
	loader, embedded, err := f.Loader()
	if errors.Is(err, ErrNone) {
		config, inClusterErr := rest.InClusterConfig()
		if inClusterErr != nil {
			return nil, err
		}
		return connect(config, cmp.Or(f.Namespace, "default"), false)
	}
	if err != nil {
		return nil, err
	}
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, exit.Usage(fmt.Errorf("the management cluster's kubeconfig: %w", err))
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, exit.Usage(err)
	}
	return connect(config, namespace, embedded)
}

func connect(config *rest.Config, namespace string, embedded bool) (*Target, error) {
	c, err := client.New(config)
	if err != nil {
		return nil, err
	}
	return &Target{Client: c, Namespace: namespace, Embedded: embedded}, nil
}
