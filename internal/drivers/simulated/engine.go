package simulated

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/pkg/drivers"
)

type engine struct{ world *simulation.World }

// NewEngine returns the engine.
func NewEngine(world *simulation.World) drivers.Engine { return engine{world} }

type engineState struct {
	FormatVersion int `json:"formatVersion"`
	// Config identifies the configuration whose delay ends at Until.
	Config    string    `json:"config"`
	Until     time.Time `json:"until"`
	Authority pki.Pair  `json:"authority"`
	Admin     pki.Pair  `json:"admin"`
}

func (engine) Info() drivers.Info {
	return drivers.Info{
		Name: Name, Description: "Runs nothing; for tests and for trying things out.",
		ConfigSchema: fmt.Appendf(nil, schema, ""), Machines: drivers.MachinesOptional, Local: true,
	}
}

func (e engine) Create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return e.Update(ctx, r)
}

func (e engine) Update(ctx context.Context, r drivers.Request) (result drivers.Result, err error) {
	c, err := decode(ctx, r.Config.DriverConfig)
	if err != nil {
		return result, err
	}
	state, err := advance(r, c.Delay)
	if err != nil {
		return result, err
	}
	if result.State, err = json.Marshal(state); err != nil {
		return result, err
	}
	if left := time.Until(state.Until); left > 0 {
		result.Progress = drivers.Wait(left, "the simulated delay to pass")
		return result, nil
	}
	// No name under .invalid resolves.
	url := "https://" + r.Cluster.Name + ".simulated.invalid:6443"
	kubeconfig, err := pki.Kubeconfig(r.Cluster.Name+"-admin", state.Admin, state.Authority.Cert, pki.Server{Name: r.Cluster.Name, URL: url})
	result.Initialized, result.Access = true, &drivers.Access{Endpoint: url, CACert: []byte(state.Authority.Cert), Kubeconfig: kubeconfig}
	return result, errors.Join(err, e.world.Edit(r.Cluster, func(cluster *simulation.Cluster) error {
		cluster.Hosted, cluster.Version = true, r.Config.Version
		for _, member := range r.Members {
			if !member.Leaving {
				cluster.Register(member.Name, r.Config.Version)
			}
		}
		return nil
	}))
}

// advance restarts the delay whenever the configuration changes, and creates the CA on first use.
func advance(r drivers.Request, delay time.Duration) (engineState, error) {
	state := engineState{FormatVersion: 1}
	config, err := json.Marshal(r.Config)
	if err == nil && r.State != nil {
		err = json.Unmarshal(r.State, &state)
	}
	if digest := fmt.Sprintf("%x", sha256.Sum256(config)); digest != state.Config {
		state.Config, state.Until = digest, time.Now().Add(delay).UTC()
	}
	if err != nil || state.Admin.Cert != "" {
		return state, err
	}
	if state.Authority, err = pki.NewAuthority(r.Cluster.Name+"-ca", time.Now()); err == nil {
		state.Admin, err = state.Authority.Issue(pki.Subject{CommonName: "slipway-admin", Client: true}, time.Now())
	}
	return state, err
}

func (e engine) Remove(_ context.Context, r drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, e.world.Edit(r.Cluster, func(cluster *simulation.Cluster) error {
		cluster.Hosted = false
		return nil
	})
}

func (e engine) Observe(ctx context.Context, r drivers.Request) (drivers.Observation, error) {
	client, _ := e.world.Workload(r.Cluster)
	return workload.Observe(ctx, client)
}

func (engine) Maintain(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, nil
}
