package provisioner_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/server"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type call struct {
	method string
	drivers.Request
}

type script func(method string, r drivers.Request) (drivers.Result, error)

// spy records the calls to an engine. A script answers first; a zero answer goes on to the engine.
type spy struct {
	drivers.Engine
	*record
}

type record struct {
	mu     sync.Mutex
	calls  []call
	script script
	// observations counts the calls of Observe, which fail while it is blind.
	observations atomic.Int64
	blind        atomic.Bool
}

func (r *record) play(s script) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.script = s
}

func (r *record) of(methods ...string) []call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.calls), func(c call) bool { return !slices.Contains(methods, c.method) })
}

func (r *record) changes() []call { return r.of("Create", "Update") }
func (r *record) last() call      { return r.changes()[len(r.changes())-1] }

type engineMethod func(context.Context, drivers.Request) (drivers.Result, error)

func (s spy) call(ctx context.Context, method string, r drivers.Request, engine engineMethod) (drivers.Result, error) {
	s.mu.Lock()
	s.calls = append(s.calls, call{method, r})
	script := s.script
	s.mu.Unlock()
	if script != nil {
		if result, err := script(method, r); err != nil || !result.Progress.Done() {
			return result, err
		}
	}
	return engine(ctx, r)
}

func (s spy) Create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return s.call(ctx, "Create", r, s.Engine.Create)
}

func (s spy) Update(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return s.call(ctx, "Update", r, s.Engine.Update)
}

func (s spy) Remove(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return s.call(ctx, "Remove", r, s.Engine.Remove)
}

func (s spy) Observe(ctx context.Context, r drivers.Request) (drivers.Observation, error) {
	s.observations.Add(1)
	if s.blind.Load() {
		return drivers.Observation{}, errors.New("out of sight")
	}
	return s.Engine.Observe(ctx, r)
}

func (s spy) Pins(spec v1.ClusterSpec, applied map[string]string) (map[string]string, error) {
	if pinner, ok := s.Engine.(drivers.Pinner); ok {
		return pinner.Pins(spec, applied)
	}
	return nil, nil
}

// cloud is the simulated machine driver with infrastructure, under the name cloud.
type cloud struct {
	drivers.MachineDriver
	ensure  func(drivers.InfrastructureRequest) (drivers.InfrastructureResult, error)
	removed func()
}

func (cloud) Info() drivers.Info {
	return drivers.Info{Name: "cloud", ConfigSchema: json.RawMessage(`{}`)}
}

func (c cloud) EnsureInfrastructure(_ context.Context, r drivers.InfrastructureRequest) (drivers.InfrastructureResult, error) {
	return c.ensure(r)
}

func (c cloud) DeleteInfrastructure(context.Context, drivers.InfrastructureRequest) (drivers.Progress, error) {
	c.removed()
	return drivers.Progress{}, nil
}

func setUp(t *testing.T, more ...func(*server.Controllers)) (*testenv.Env, *record) {
	t.Helper()
	r := &record{}
	return testenv.New(t, func(c *server.Controllers) {
		for _, name := range []string{"simulated", "native"} {
			engine, _ := c.Drivers.Engine(name)
			c.Drivers.AddEngine(spy{engine, r})
		}
		for _, extend := range more {
			extend(c)
		}
	}), r
}

const (
	bare   = "engine: {driver: simulated}\n"
	native = "controlPlane: {machine: {driver: simulated}}\npools: [{name: w, replicas: 2, machine: {driver: simulated}}]\n"
)

// wantConditions takes the types that are True. The others of the five must be False.
func wantConditions(t *testing.T, cluster *v1.Cluster, holding ...string) {
	t.Helper()
	for _, kind := range []string{v1.ConditionPending, v1.ConditionProvisioned, v1.ConditionUpdated, v1.ConditionWaiting, v1.ConditionReady} {
		want := metav1.ConditionFalse
		if slices.Contains(holding, kind) {
			want = metav1.ConditionTrue
		}
		if got := conditions.Get(cluster.Status.Conditions, kind); got.Status != want {
			t.Errorf("%s is %q (%s), want %s", kind, got.Status, got.Message, want)
		}
	}
}
