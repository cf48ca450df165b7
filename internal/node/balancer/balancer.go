// Package balancer is a TCP load balancer. It forwards connections to the first healthy backend,
// and closes the connections to a backend that keeps failing.
package balancer

import (
	"cmp"
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	dialTimeout = 2 * time.Second
	checkEvery  = 500 * time.Millisecond
	// checkTimeout is long, because a busy backend is better than none.
	checkTimeout = 5 * time.Second
)

// Check returns nil if a backend, given as host:port, is healthy.
type Check func(ctx context.Context, backend string) error

// Balancer serves one listener. Its zero value has no backends.
type Balancer struct {
	// Dial, if set, reaches a backend in place of a plain TCP dial.
	Dial func(ctx context.Context, backend string) (net.Conn, error)

	// DialTimeout, if set, overrides the default dial timeout.
	DialTimeout time.Duration

	mu       sync.Mutex
	backends []*backend
	check    Check
}

type backend struct {
	address  string
	healthy  bool
	checking bool
	failures failures
	// life is canceled when the backend's connections must be closed.
	life context.Context
	end  context.CancelFunc
}

func (b *backend) renew() {
	if b.end != nil {
		b.end()
	}
	b.life, b.end = context.WithCancel(context.Background())
}

// Set replaces the backends, and closes the connections to those that were removed. check may be nil.
func (b *Balancer) Set(addresses []string, check Check) {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := make([]*backend, len(addresses))
	for i, address := range addresses {
		if j := slices.IndexFunc(b.backends, func(old *backend) bool { return old.address == address }); j >= 0 {
			next[i] = b.backends[j]
		} else {
			next[i] = &backend{address: address}
			next[i].renew()
		}
	}
	for _, old := range b.backends {
		if !slices.Contains(next, old) {
			old.end()
		}
	}
	b.backends, b.check = next, check
}

// Serve runs until ctx is canceled, and then closes the listener and all connections.
func (b *Balancer) Serve(ctx context.Context, listener net.Listener) {
	var running sync.WaitGroup
	defer running.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	running.Go(func() {
		for ctx.Err() == nil {
			b.startChecks(ctx, &running)
			pause(ctx, checkEvery)
		}
	})
	for ctx.Err() == nil {
		client, err := listener.Accept()
		if err != nil {
			pause(ctx, 50*time.Millisecond)
			continue
		}
		running.Go(func() { b.forward(ctx, client) })
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (b *Balancer) startChecks(ctx context.Context, running *sync.WaitGroup) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// With one backend there is nothing to choose.
	if b.check == nil || len(b.backends) < 2 {
		return
	}
	check := b.check
	for _, target := range b.backends {
		if target.checking {
			continue
		}
		target.checking = true
		running.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, checkTimeout)
			defer cancel()
			err := check(ctx, target.address)
			b.record(target, err == nil)
		})
	}
}

// record stores the result of a check. It closes the backend's connections if it keeps failing while another backend is healthy.
func (b *Balancer) record(target *backend, passed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	target.checking, target.healthy = false, passed
	alternative := slices.ContainsFunc(b.backends, func(other *backend) bool { return other.healthy })
	if passed || !alternative {
		// If all backends fail, they share the cause, and reconnecting would only add to their load.
		target.failures = failures{}
		return
	}
	now := time.Now()
	target.failures.add(now)
	if target.failures.lasting(now) {
		target.renew()
	}
}

// candidates returns copies of the backends, the healthy ones first and otherwise in the given order.
func (b *Balancer) candidates() []backend {
	b.mu.Lock()
	defer b.mu.Unlock()
	var healthy, others []backend
	for _, target := range b.backends {
		if target.healthy {
			healthy = append(healthy, *target)
		} else {
			others = append(others, *target)
		}
	}
	return append(healthy, others...)
}

func (b *Balancer) forward(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	for _, target := range b.candidates() {
		server, err := b.dial(ctx, target.address)
		if err != nil {
			continue
		}
		closeBoth := func() { _, _ = client.Close(), server.Close() }
		stopOnEnd, stopOnLeave := context.AfterFunc(ctx, closeBoth), context.AfterFunc(target.life, closeBoth)
		var copies sync.WaitGroup
		copies.Go(func() { relay(server, client, closeBoth) })
		relay(client, server, closeBoth)
		copies.Wait()
		stopOnEnd()
		stopOnLeave()
		closeBoth()
		return
	}
}

func (b *Balancer) dial(ctx context.Context, backend string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(b.DialTimeout, dialTimeout))
	defer cancel()
	if b.Dial != nil {
		return b.Dial(ctx, backend)
	}
	return (&net.Dialer{}).DialContext(ctx, "tcp", backend)
}

func relay(to, from net.Conn, abort func()) {
	_, err := io.Copy(to, from)
	if half, ok := to.(*net.TCPConn); !ok || err != nil || half.CloseWrite() != nil {
		abort()
	}
}
