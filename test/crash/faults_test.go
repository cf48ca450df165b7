package crash

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"slipway.dev/slipway/internal/agent/agentapi"
	"slipway.dev/slipway/internal/agent/agentdial"
	"slipway.dev/slipway/pkg/drivers"
)

// point is the nth time that the server does something: a write to a resource, or a call to a driver or an agent.
type point struct {
	what string
	nth  int
}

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

// script counts the points of one case, across its servers, and has the fault happen at its own.
type script struct {
	mu     sync.Mutex
	armed  bool
	fault  fault
	counts map[string]int
	passed []point
	fired  bool
	// steps counts all that was done, armed or not.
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
	if s.passed = append(s.passed, here); here != s.fault.point {
		return ""
	}
	s.fired = true
	return s.fault.mishap
}

// life is one server's. Once that is dead, nothing that its goroutines still try has any effect.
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

// Events and the built-in Drivers are no state of a cluster's.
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
	drivers.Pinner
	drivers.Planner
	drivers.Snapshotter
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

type simulatedDriver interface {
	drivers.MachineDriver
	drivers.Zoner
	agentdial.Modeller
}

type machines struct {
	simulatedDriver
	*life
	witness *witness
}

func (d machines) Get(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	return guard(d.life, "machine Get", func() (drivers.Instance, error) { return d.simulatedDriver.Get(ctx, m) })
}

// Create stands for a provider with no idempotency token, at which a second call would make a second instance.
func (d machines) Create(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	return guard(d.life, "machine Create", func() (drivers.Instance, error) {
		instance, err := d.simulatedDriver.Create(ctx, m)
		if errors.Is(err, drivers.ErrAlreadyExists) {
			d.witness.saw("a second instance was asked for machine " + m.Name)
		}
		return instance, err
	})
}

func (d machines) Update(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	return guard(d.life, "machine Update", func() (drivers.Instance, error) { return d.simulatedDriver.Update(ctx, m) })
}

func (d machines) Delete(ctx context.Context, m drivers.Machine) (drivers.Progress, error) {
	return guard(d.life, "machine Delete", func() (drivers.Progress, error) {
		defer d.witness.checkQuorum(m)
		return d.simulatedDriver.Delete(ctx, m)
	})
}

func (d machines) Model(m drivers.Machine) agentapi.Agent {
	return agent{d.simulatedDriver.Model(m), d, m}
}

type agent struct {
	agentapi.Agent
	driver  machines
	machine drivers.Machine
}

func (a agent) Apply(ctx context.Context, plan agentapi.Plan) error {
	_, err := guard(a.driver.life, "agent Apply", func() (bool, error) {
		a.driver.witness.checkAuthorities(plan)
		defer a.driver.witness.checkQuorum(a.machine)
		return true, a.Agent.Apply(ctx, plan)
	})
	return err
}

func (a agent) Etcd(ctx context.Context, r agentapi.EtcdRequest) (agentapi.EtcdStatus, error) {
	if r.Action == agentapi.EtcdGetStatus {
		return a.Agent.Etcd(ctx, r)
	}
	return guard(a.driver.life, fmt.Sprint("agent etcd ", r.Action), func() (agentapi.EtcdStatus, error) { return a.Agent.Etcd(ctx, r) })
}
