package crash

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

// point is a crash point: the nth time that the server writes to a resource, or calls a driver or an agent.
type point struct {
	what string
	nth  int
}

// anything is the action of a point that counts all of the server's actions.
const anything = "step"

type mishap string

const (
	stopBefore mishap = "stop before"
	stopAfter  mishap = "stop after"
	fail       mishap = "fail"
	loseReply  mishap = "lose the reply to"
)

var mishaps = []mishap{stopBefore, stopAfter, fail, loseReply}

type fault struct {
	mishap
	point
}

func (f fault) String() string { return fmt.Sprintf("%s %s %d", f.mishap, f.what, f.nth) }

// script counts the points of one case, across its servers, and injects the fault at the chosen point.
type script struct {
	mu     sync.Mutex
	armed  bool
	fault  fault
	counts map[string]int
	passed []point
	fired  bool
	// steps counts all actions, whether or not the script is armed.
	steps int
}

func (s *script) reach(what string) mishap {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.steps++; !s.armed {
		return ""
	}
	s.counts[what]++
	here := point{what, s.counts[what]}
	s.passed = append(s.passed, here)
	if here != s.fault.point && (point{anything, len(s.passed)}) != s.fault.point {
		return ""
	}
	s.fired = true
	return s.fault.mishap
}

// nearest returns a point that the run reached, for a fault whose own point it did not reach. That is the last point of the same kind if
// there is one, and otherwise the middle point.
func (s *script) nearest() point {
	s.mu.Lock()
	defer s.mu.Unlock()
	what := s.fault.what
	if count := s.counts[what]; count > 0 {
		return point{what, count}
	}
	return point{anything, len(s.passed)/2 + 1}
}

func (s *script) arm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.armed = true
}

func (s *script) hasFired() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fired
}

// life is the lifetime of one server. Once the server is dead, nothing that its goroutines still try has any effect.
type life struct {
	*script
	dead atomic.Bool
	stop context.CancelFunc
}

var errInjected = errors.New("injected fault")

func guard[T any](l *life, what string, do func() (T, error)) (none T, _ error) {
	if l.dead.Load() {
		return none, errInjected
	}
	happens := l.reach(what)
	if happens == "" {
		return do()
	}
	if happens == stopAfter || happens == loseReply {
		_, _ = do()
	}
	if happens == stopBefore || happens == stopAfter {
		l.dead.Store(true)
		l.stop()
	}
	return none, errInjected
}

type transport struct {
	http.RoundTripper
	*life
}

// Events and the built-in Drivers are not part of a cluster's state.
func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	_, path, namespaced := strings.Cut(r.URL.Path, "/namespaces/")
	parts := strings.Split(path, "/")
	if r.Method == http.MethodGet || !namespaced || parts[1] == "events" {
		return t.RoundTripper.RoundTrip(r)
	}
	what := r.Method + " " + parts[1]
	if len(parts) > 3 {
		what += " " + parts[3]
	}
	var sent *http.Response
	response, err := guard(t.life, what, func() (_ *http.Response, err error) {
		sent, err = t.RoundTripper.RoundTrip(r) //nolint:bodyclose // The caller closes it, or else the lines below do.
		return sent, err
	})
	if response == nil && sent != nil {
		_ = sent.Body.Close()
	}
	return response, err
}

type nativeEngine interface {
	drivers.Engine
	drivers.Refresher
	drivers.Planner
	drivers.Snapshotter
	drivers.SnapshotReplicator
	drivers.Operator
}

type engine struct {
	nativeEngine
	*life
}

func (e engine) Create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return guard(e.life, "engine Create", func() (drivers.Result, error) { return e.nativeEngine.Create(ctx, r) })
}

func (e engine) Update(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return guard(e.life, "engine Update", func() (drivers.Result, error) { return e.nativeEngine.Update(ctx, r) })
}

func (e engine) Remove(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return guard(e.life, "engine Remove", func() (drivers.Result, error) { return e.nativeEngine.Remove(ctx, r) })
}

func (e engine) Operate(ctx context.Context, r drivers.Request, o drivers.Operation) (drivers.Result, error) {
	return guard(e.life, "engine Operate", func() (drivers.Result, error) { return e.nativeEngine.Operate(ctx, r, o) })
}

type simulatedDriver interface {
	drivers.MachineDriver
	drivers.Zoner
	agentdial.Modeller
}

type machines struct {
	simulatedDriver
	*life
}

func (d machines) Get(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	return guard(d.life, "machine Get", func() (drivers.Instance, error) { return d.simulatedDriver.Get(ctx, m) })
}

func (d machines) Create(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	return guard(d.life, "machine Create", func() (drivers.Instance, error) { return d.simulatedDriver.Create(ctx, m) })
}

func (d machines) Update(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	return guard(d.life, "machine Update", func() (drivers.Instance, error) { return d.simulatedDriver.Update(ctx, m) })
}

func (d machines) Delete(ctx context.Context, m drivers.Machine) (drivers.Progress, error) {
	return guard(d.life, "machine Delete", func() (drivers.Progress, error) { return d.simulatedDriver.Delete(ctx, m) })
}

func (d machines) Model(m drivers.Machine) agentapi.Agent {
	return agent{d.simulatedDriver.Model(m), d.life}
}

type agent struct {
	agentapi.Agent
	*life
}

func (a agent) Apply(ctx context.Context, plan agentapi.NodeConfig) error {
	_, err := guard(a.life, "agent Apply", func() (bool, error) { return true, a.Agent.Apply(ctx, plan) })
	return err
}

func (a agent) Etcd(ctx context.Context, r agentapi.EtcdRequest) (agentapi.EtcdStatus, error) {
	if r.Action == agentapi.EtcdGetStatus {
		return a.Agent.Etcd(ctx, r)
	}
	return guard(a.life, fmt.Sprint("agent etcd ", r.Action), func() (agentapi.EtcdStatus, error) { return a.Agent.Etcd(ctx, r) })
}

func (a agent) Snapshot(ctx context.Context, r agentapi.SnapshotRequest) (bool, error) {
	return guard(a.life, "agent Snapshot", func() (bool, error) { return a.Agent.Snapshot(ctx, r) })
}

func (a agent) PutSnapshot(ctx context.Context, name string, content io.Reader) error {
	_, err := guard(a.life, "agent PutSnapshot", func() (bool, error) { return true, a.Agent.PutSnapshot(ctx, name, content) })
	return err
}

func (a agent) Reset(ctx context.Context, r agentapi.Reset) (bool, error) {
	return guard(a.life, "agent Reset", func() (bool, error) { return a.Agent.Reset(ctx, r) })
}
