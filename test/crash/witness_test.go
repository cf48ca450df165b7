package crash

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"

	"slipway.dev/slipway/internal/drivers/simulated"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/server"
	"slipway.dev/slipway/pkg/drivers"
)

// observer sees what each server of a trial really does, underneath the injected failures.
type observer interface {
	Transport(next http.RoundTripper) http.RoundTripper
	Observe(*server.Controllers) error
}

// witness checks the invariants that must hold at every moment.
type witness struct {
	mu          sync.Mutex
	world       *simulation.World
	deleting    bool
	authorities map[string]string
	harms       []string
}

func (w *witness) saw(harm string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.harms = append(w.harms, harm)
}

func (w *witness) checkQuorum(m drivers.Machine) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.world.View(m.Cluster, func(c *simulation.Cluster) error {
		if !w.deleting && c.Etcd.Foundings > 0 && !c.Quorum() {
			w.harms = append(w.harms, "etcd had no quorum after a call for "+m.Name)
		}
		return nil
	})
}

func (w *witness) checkAuthorities(plan agentapi.NodeConfig) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, file := range plan.Files {
		if strings.HasSuffix(file.Path, "ca.crt") || strings.HasSuffix(file.Path, "encryption.yaml") {
			if first, ok := w.authorities[file.Path]; ok && first != string(file.Content) {
				w.harms = append(w.harms, "nodes were given two different "+file.Path)
			}
			w.authorities[file.Path] = string(file.Content)
		}
	}
}

func (*witness) Transport(next http.RoundTripper) http.RoundTripper { return next }

func (w *witness) Observe(c *server.Controllers) error {
	driver, err := c.Drivers.MachineDriver("simulated")
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.world = simulated.WorldOf(c.Drivers)
	c.Drivers.AddMachineDriver(witnessedMachines{driver.(simulatedDriver), w})
	return nil
}

type witnessedMachines struct {
	simulatedDriver
	witness *witness
}

// Create simulates a provider without idempotency tokens, where a second call would create a second instance.
func (d witnessedMachines) Create(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	instance, err := d.simulatedDriver.Create(ctx, m)
	if errors.Is(err, drivers.ErrAlreadyExists) {
		d.witness.saw("a second instance was asked for machine " + m.Name)
	}
	return instance, err
}

func (d witnessedMachines) Delete(ctx context.Context, m drivers.Machine) (drivers.Progress, error) {
	defer d.witness.checkQuorum(m)
	return d.simulatedDriver.Delete(ctx, m)
}

func (d witnessedMachines) Model(m drivers.Machine) agentapi.Agent {
	return witnessedAgent{d.simulatedDriver.Model(m), d.witness, m}
}

type witnessedAgent struct {
	agentapi.Agent
	witness *witness
	machine drivers.Machine
}

func (a witnessedAgent) Apply(ctx context.Context, plan agentapi.NodeConfig) error {
	a.witness.checkAuthorities(plan)
	defer a.witness.checkQuorum(a.machine)
	return a.Agent.Apply(ctx, plan)
}
