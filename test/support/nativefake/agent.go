package nativefake

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

// Calls records the calls that change something.
type Calls struct {
	// Failing makes the calls fail whose descriptions start with it.
	Failing string
	mu      sync.Mutex
	made    []string
}

func (c *Calls) record(format string, args ...any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := strings.TrimSpace(fmt.Sprintf(format, args...))
	c.made = append(c.made, call)
	if c.Failing != "" && strings.HasPrefix(call, c.Failing) {
		return errors.New("it has failed")
	}
	return nil
}

// String lists the calls in sorted order, since agents are called in parallel.
func (c *Calls) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.Join(slices.Sorted(slices.Values(c.made)), "; ")
}

// Agent reports the status that its node had when the cluster was built, and records all else. Its other methods panic.
type Agent struct {
	agentapi.Agent
	name   string
	status *agentapi.Status
	etcd   *agentapi.EtcdStatus
	calls  *Calls
}

// Status fails for a silent node.
func (a *Agent) Status(context.Context) (agentapi.Status, error) {
	if a.status == nil {
		return agentapi.Status{}, errors.New("no answer")
	}
	return *a.status, nil
}

// Etcd records "NODE: etcd ACTION MEMBER".
func (a *Agent) Etcd(_ context.Context, r agentapi.EtcdRequest) (agentapi.EtcdStatus, error) {
	switch {
	case r.Action != agentapi.EtcdGetStatus:
		return agentapi.EtcdStatus{}, a.calls.record("%s: etcd %s %d", a.name, r.Action, r.MemberID)
	case a.etcd == nil:
		return agentapi.EtcdStatus{}, errors.New("no answer")
	}
	return *a.etcd, nil
}

// MissingBlobs returns none.
func (*Agent) MissingBlobs(context.Context, []string) ([]string, error) { return nil, nil }

// Logs returns an empty log.
func (*Agent) Logs(context.Context, string, int) (string, error) { return "", nil }

// Apply records "NODE: apply".
func (a *Agent) Apply(context.Context, agentapi.NodeConfig) error {
	return a.calls.record("%s: apply", a.name)
}

// Reset records "NODE: stop", or "NODE: wipe SNAPSHOT".
func (a *Agent) Reset(_ context.Context, r agentapi.Reset) (bool, error) {
	verb := "stop"
	if r.Wipe {
		verb = "wipe"
	}
	err := a.calls.record("%s: %s %s", a.name, verb, r.Snapshot)
	return err == nil, err
}

// Reboot records "NODE: reboot".
func (a *Agent) Reboot(context.Context, string) error { return a.calls.record("%s: reboot", a.name) }

// Snapshot records "NODE: snapshot TRIGGER", and never finishes.
func (a *Agent) Snapshot(_ context.Context, r agentapi.SnapshotRequest) (bool, error) {
	return false, a.calls.record("%s: snapshot %s", a.name, r.Trigger)
}

// ReadSnapshot gives the snapshot's name as its content.
func (*Agent) ReadSnapshot(_ context.Context, name string, use func(io.Reader) error) error {
	return use(strings.NewReader(name))
}

// PutSnapshot records "NODE: put SNAPSHOT".
func (a *Agent) PutSnapshot(_ context.Context, name string, _ io.Reader) error {
	return a.calls.record("%s: put %s", a.name, name)
}

// DeleteSnapshot records "NODE: delete SNAPSHOT".
func (a *Agent) DeleteSnapshot(_ context.Context, name string) error {
	return a.calls.record("%s: delete %s", a.name, name)
}

type driver struct {
	drivers.MachineDriver
	agents map[string]agentapi.Agent
}

func (driver) Info() drivers.Info                       { return drivers.Info{Name: "fake"} }
func (d driver) Model(m drivers.Machine) agentapi.Agent { return d.agents[m.Name] }

// Drivers returns a registry whose machine driver leads to the agents that a cluster's nodes have now.
func Drivers(c *model.Cluster) *drivers.Registry {
	fake := driver{agents: map[string]agentapi.Agent{}}
	for _, n := range c.Nodes {
		fake.agents[n.Name] = n.Conn
	}
	registry := drivers.NewRegistry()
	registry.AddMachineDriver(fake)
	return registry
}
