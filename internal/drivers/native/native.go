// Package native is the engine that installs Kubernetes on Machines. It works
// out a plan for each node, and sends it to the node's agent when it changes.
package native

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Name is what a spec calls the engine.
const Name = "native"

// The keys of a configuration's pins.
const (
	pinRevision = "planRevision"
	pinAgent    = "agent"
)

const (
	// poll is the pause while nodes are at work.
	poll = 200 * time.Millisecond
	// atOnce asks for the next call as soon as the state is stored.
	atOnce = time.Millisecond
)

// Options are what the engine works with.
type Options struct {
	Drivers   *drivers.Registry
	Releases  *release.Supplier
	Workloads workload.Source
	// Agent is the version or SHA-256 of the agent that new clusters get.
	Agent string
	Clock clock.PassiveClock
}

type engine struct {
	Options
	// uploads maps a machine's drivers.Ref to the channel that gets the outcome of its upload.
	uploads sync.Map
	// jobs holds the transfers of snapshots and agents, and listings the listing of each cluster's bucket.
	jobs, listings sync.Map
	// snapshotTransfers maps a cluster's drivers.Ref to its *transfers.
	snapshotTransfers sync.Map
	// runners maps a cluster's drivers.Ref to its *health.Runner.
	runners sync.Map
	// kubeconfigs and manifests spare each step the YAML, which would be most of its work.
	kubeconfigs, manifests *lru.Cache
	// states maps a cluster's drivers.Ref to what recall has decoded.
	states *lru.Cache
}

// New returns the engine. It is also a Pinner, a Planner, an Operator, a Snapshotter, a SnapshotReplicator and an Issuer.
func New(options Options) drivers.Engine {
	return &engine{Options: options, kubeconfigs: lru.New(16384), manifests: lru.New(64), states: lru.New(16384)}
}

func (*engine) Info() drivers.Info {
	return drivers.Info{Name: Name, Description: "Builds Kubernetes on Machines.", Machines: drivers.MachinesRequired, Features: drivers.AllFeatures()}
}

func (e *engine) Pins(spec v1.ClusterSpec, applied map[string]string) (map[string]string, error) {
	return map[string]string{
		pinRevision: cmp.Or(applied[pinRevision], nodeconfig.Revision),
		pinAgent:    cmp.Or(spec.AgentVersion, applied[pinAgent], e.Agent),
	}, nil
}

func (e *engine) Create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return e.Update(ctx, r)
}

func (e *engine) Update(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return e.run(ctx, r, nil, false)
}

func (e *engine) Maintain(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return e.run(ctx, r, nil, true)
}

func (e *engine) Operate(ctx context.Context, r drivers.Request, operation drivers.Operation) (drivers.Result, error) {
	return e.run(ctx, r, &operation, false)
}

// Remove has nothing to delete: all that the engine made is on the cluster's machines, and goes with them.
func (e *engine) Remove(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	if err := e.transfersOf(r.Cluster).stop(ctx); err != nil {
		return drivers.Result{}, err
	}
	e.snapshotTransfers.Delete(r.Cluster)
	if runner, known := e.runners.LoadAndDelete(r.Cluster); known {
		runner.(*health.Runner).Close()
	}
	e.listings.Delete(r.Cluster)
	e.states.Remove(r.Cluster)
	return drivers.Result{}, nil
}

func (e *engine) run(ctx context.Context, r drivers.Request, operation *drivers.Operation, maintain bool) (drivers.Result, error) {
	if revision := r.Config.Pins[pinRevision]; revision != nodeconfig.Revision {
		return drivers.Result{}, fmt.Errorf("the cluster has node plans of revision %q, which this Slipway lacks; run a newer one", revision)
	}
	c, err := e.open(r)
	if err != nil {
		return drivers.Result{}, err
	}

	if c.operation = operation; operation != nil {
		return c.result(c.operate(ctx))
	}
	err = c.converge(ctx, maintain)
	return c.result(err)
}
