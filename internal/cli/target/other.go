package target

import (
	"fmt"

	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/internal/cli/exit"
)

// ConnectOther connects to a second management cluster. It ignores SLIPWAY_KUBECONFIG, which names the first.
func (f *Flags) ConnectOther() (*Target, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.Kubeconfig
	file, err := rules.Load()
	if err != nil {
		return nil, exit.Usage(fmt.Errorf("read the target's kubeconfig: %w", err))
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, f.Context, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if err != nil {
		return nil, exit.Usage(fmt.Errorf("the target's kubeconfig: %w", err))
	}
	return connect(config, "", false)
}
