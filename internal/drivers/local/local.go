// Package local is the engine for the management cluster itself. It reports its version and health, and changes nothing.
package local

import (
	"context"
	"sync"

	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/drivers"
)

// Name is what a spec calls the engine.
const Name = "local"

type engine struct {
	config *rest.Config
	client func() (workload.Client, error)
}

// New returns the engine for the cluster that config reaches. Its client lasts until ctx ends.
func New(ctx context.Context, config *rest.Config) drivers.Engine {
	return engine{config, sync.OnceValues(func() (workload.Client, error) { return workload.Connect(ctx, config) })}
}

func (engine) Info() drivers.Info {
	return drivers.Info{Name: Name, Description: "Watches the management cluster itself.", Adopts: true, Features: []drivers.Feature{drivers.FeatureNone}}
}

func (e engine) Create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return e.Update(ctx, r)
}

// Update yields no kubeconfig: that would give the server's own rights to whoever can make a Cluster.
func (e engine) Update(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{Access: &drivers.Access{Endpoint: workload.Endpoint(e.config), CACert: workload.Authority(e.config)}}, nil
}

func (e engine) Observe(ctx context.Context, _ drivers.Request) (drivers.Observation, error) {
	client, err := e.client()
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
