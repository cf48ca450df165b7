package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"

	hosts "slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/pkg/drivers"
)

func (d *driver) EnsureInfrastructure(ctx context.Context, r drivers.InfrastructureRequest) (drivers.InfrastructureResult, error) {
	network, err := d.network(r.Cluster)
	if err != nil {
		return drivers.InfrastructureResult{}, err
	}
	state, err := network.Ensure(ctx, hosts.NetworkSpec{Isolated: d.Isolated, Tags: tags(r.Cluster), Backends: r.Backends, HealthPath: "/readyz"})
	if err != nil {
		return drivers.InfrastructureResult{}, err
	}
	return drivers.InfrastructureResult{Endpoint: state.Endpoint()}, nil
}

func (d *driver) DeleteInfrastructure(ctx context.Context, r drivers.InfrastructureRequest) (drivers.Progress, error) {
	network, err := d.network(r.Cluster)
	switch {
	case errors.Is(err, drivers.ErrInvalidConfig):
		return drivers.Progress{}, nil
	case err != nil:
		return drivers.Progress{}, err
	}
	return drivers.Progress{}, network.Remove(ctx)
}

func (d *driver) List(context.Context, json.RawMessage, drivers.Credential) ([]drivers.Machine, error) {
	networks, err := hosts.Networks(d.Dir)
	if err != nil {
		return nil, err
	}
	ref := func(tags map[string]string, id string) drivers.Ref {
		return drivers.Ref{Namespace: tags["namespace"], Name: tags["name"], ID: id}
	}
	var all []drivers.Machine
	for _, network := range networks {
		cluster, stateErr := network.State()
		members, err := network.Hosts()
		if errors.Is(stateErr, fs.ErrNotExist) {
			continue
		}
		if err := errors.Join(stateErr, err); err != nil {
			return nil, err
		}
		for _, host := range members {
			if state, err := host.State(); err == nil {
				all = append(all, drivers.Machine{Ref: ref(state.Tags, host.ID()), Cluster: ref(cluster.Tags, network.ID())})
			} else if !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	return all, nil
}
