// Package imported is the engine for a cluster that was created elsewhere. It
// reports the version and health that a kubeconfig shows, and changes nothing.
package imported

import (
	"context"
	"fmt"

	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Name is what a spec calls the engine.
const Name = "imported"

type engine struct{ workloads workload.Source }

// New returns the engine.
func New(workloads workload.Source) drivers.Engine { return engine{workloads} }

func (engine) Info() drivers.Info {
	return drivers.Info{
		Name: Name, Description: "Watches a cluster that was created elsewhere.",
		CredentialType: v1.SecretTypeKubeconfig, NeedsCredential: true, Adopts: true, Features: []drivers.Feature{drivers.FeatureNone},
	}
}

func (e engine) Create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return e.Update(ctx, r)
}

func (engine) Update(_ context.Context, r drivers.Request) (drivers.Result, error) {
	kubeconfig, ok := r.Credential[v1.KubeconfigKey]
	if !ok {
		return drivers.Result{}, drivers.InvalidConfig(fmt.Errorf("spec.engine.credentialSecret: the Secret needs the kubeconfig under the key %q", v1.KubeconfigKey))
	}
	config, err := workload.Config(kubeconfig)
	if err != nil {
		return drivers.Result{}, drivers.InvalidConfig(fmt.Errorf("spec.engine.credentialSecret: %w", err))
	}
	return drivers.Result{Access: &drivers.Access{Endpoint: workload.Endpoint(config), CACert: workload.Authority(config), Kubeconfig: kubeconfig}}, nil
}

func (e engine) Observe(ctx context.Context, r drivers.Request) (drivers.Observation, error) {
	client, err := e.workloads.Get(r.Cluster, r.Credential[v1.KubeconfigKey])
	if err != nil {
		return drivers.Observation{}, err
	}
	return workload.Observe(ctx, client)
}

func (engine) Remove(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, nil
}

func (engine) Maintain(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, nil
}
