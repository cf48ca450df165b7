// Package plugins adds the drivers that Driver resources name to a server: it fetches their binaries,
// keeps them running, and puts proxies for them into the registry.
package plugins

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"slipway.dev/slipway/internal/drivers/kontainer"
	"slipway.dev/slipway/internal/drivers/pluginproc"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// hungAfter is how many calls in a row may time out before the plugin is restarted.
const hungAfter = 3

// version is one binary of a plugin that has started and described itself.
type version struct {
	source
	description
	program pluginproc.Program
	// process is nil for a kontainer-engine driver, which has one for each operation.
	process *Process
	since   time.Time
	// calls counts the calls in progress, which may finish after a newer version has started.
	calls    sync.WaitGroup
	timeouts atomic.Int32
	hung     chan struct{}
}

// plugin is one Driver's plugin, through all its versions.
type plugin struct {
	name string
	// wake tells the supervisor of a new spec.
	wake chan struct{}
	// operations continue when the version changes.
	operations *kontainer.Operations
	// cut holds the calls that the plugin's exit interrupted when they were last made.
	cut sync.Map

	mu   sync.Mutex
	spec v1.DriverSpec
	gate *gate
	// interrupt ends the download of a version that is no longer wanted.
	interrupt context.CancelFunc
	// current takes the calls. If it is nil, down says why.
	current *version
	down    error
	// good is the last version that started, and described is its description.
	good      source
	described description
	// refused says why the spec's version is not the good one.
	refused  error
	restarts int32
}

func active(spec v1.DriverSpec) bool { return spec.Active == nil || *spec.Active }

// configure stores a spec, and wakes the supervisor if the spec asks for another binary.
func (p *plugin) configure(spec v1.DriverSpec) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gate == nil || p.gate.limits != withDefaults(spec.Limits) {
		p.gate = newGate(spec.Limits)
	}
	moved := spec.URL != p.spec.URL || spec.SHA256 != p.spec.SHA256 || active(spec) != active(p.spec)
	p.spec = spec
	if !moved {
		return
	}
	p.refused = nil
	if p.interrupt != nil {
		p.interrupt()
	}
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// admit waits until the limits allow a call, and returns its context and the version that takes it.
func (p *plugin) admit(ctx context.Context, who tenant) (_ context.Context, _ *version, leave func(), err error) {
	p.mu.Lock()
	gate, err := p.gate, p.unavailable()
	p.mu.Unlock()
	if err == nil {
		leave, err = gate.enter(ctx, who.credential)
	}
	if err != nil {
		return nil, nil, nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.unavailable(); err != nil {
		leave()
		return nil, nil, nil, err
	}
	v, leaveGate := p.current, leave
	v.calls.Add(1)
	return drivers.WithCall(ctx, callFor(p.spec, who)), v, func() { v.calls.Done(); leaveGate() }, nil
}

// unavailable returns an error that does not fail a spec: the cluster is reconciled when the driver is back.
func (p *plugin) unavailable() error {
	if p.current != nil {
		return nil
	}
	return drivers.RetryAfter(5*time.Second, fmt.Errorf("driver %s is not ready: %w", p.name, p.down))
}

// link runs a call of one of the plugin's proxies.
func (p *plugin) link(ctx context.Context, who tenant, call func(context.Context, *Process) error) error {
	ctx, v, leave, err := p.admit(ctx, who)
	if err != nil {
		return err
	}
	defer leave()
	p.mu.Lock()
	timeout := time.Duration(p.gate.limits.TimeoutSeconds) * time.Second
	p.mu.Unlock()
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = call(limited, v.process)
	switch code := status.Code(err); {
	case err == nil:
		v.timeouts.Store(0)
		p.cut.Delete(who.call())
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case code == codes.DeadlineExceeded, limited.Err() != nil:
		if v.timeouts.Add(1) == hungAfter {
			select {
			case v.hung <- struct{}{}:
			default:
			}
		}
		return fmt.Errorf("driver %s gave no answer within %s", p.name, timeout)
	case code == codes.Unavailable, code == codes.Canceled:
		return p.cutOff(who)
	}
	return errors.New("driver " + p.name + ": " + status.Convert(err).Message())
}

func (t tenant) call() string { return fmt.Sprint(t.subject, t.subject.ID, t.method) }

// cutOff returns the error for a call during which the plugin exited. The first time, the call is retried soon. If it happens
// twice in a row, the call may be the cause. It then fails and backs off, so that the plugin can serve its other clusters.
func (p *plugin) cutOff(who tenant) error {
	err := fmt.Errorf("driver %s ended in the middle of a call", p.name)
	if _, again := p.cut.LoadOrStore(who.call(), true); again {
		return err
	}
	return later(err)
}

// admitOperation is the kontainer.Gate of the plugin.
func (p *plugin) admitOperation(ctx context.Context, r drivers.Request) (kontainer.Turn, error) {
	ctx, v, leave, err := p.admit(ctx, tenant{subject: r.Cluster, credential: r.Credential})
	if err != nil {
		return kontainer.Turn{}, err
	}
	return kontainer.Turn{Program: v.program, Call: drivers.CallOf(ctx), Leave: leave}, nil
}
