package plugins

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/lru"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	// patience is how long a call waits for its turn. If all running calls are older than this, no turn will
	// come soon and no call waits, because a waiting call occupies a worker that other clusters need.
	patience     = time.Second
	keptAccounts = 4096
)

var errBusy = errors.New("the limit of calls to the driver is reached")

// gate enforces a driver's rate and concurrency limits.
type gate struct {
	limits v1.DriverLimits
	// rates maps an account to its flowcontrol.RateLimiter.
	rates *lru.Cache

	mu      sync.Mutex
	running []*turn
	waiting int
	// freed is closed, and replaced, when a call ends.
	freed chan struct{}
}

type turn struct {
	account [sha256.Size]byte
	since   time.Time
}

func withDefaults(limits v1.DriverLimits) v1.DriverLimits {
	return v1.DriverLimits{
		CallsPerSecond: cmp.Or(limits.CallsPerSecond, 10),
		Concurrency:    cmp.Or(limits.Concurrency, 8),
		TimeoutSeconds: cmp.Or(limits.TimeoutSeconds, 60),
	}
}

func newGate(limits v1.DriverLimits) *gate {
	return &gate{limits: withDefaults(limits), rates: lru.New(keptAccounts), freed: make(chan struct{})}
}

// later adds jitter, so that callers that were refused together do not retry together.
func later(err error) error { return drivers.RetryAfter(time.Second+rand.N(time.Second), err) }

// enter returns the function to call when the call has finished, or else a drivers.RetryAfterError.
func (g *gate) enter(ctx context.Context, credential drivers.Credential) (leave func(), err error) {
	own := &turn{account: sha256.Sum256(fmt.Appendf(nil, "%q", credential))}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.full(own) {
		mayEndSoon := slices.ContainsFunc(g.running, func(t *turn) bool { return time.Since(t.since) < patience })
		if g.waiting >= int(g.limits.Concurrency) || ctx.Err() != nil || !mayEndSoon {
			return nil, later(errBusy)
		}
		freed := g.freed
		g.waiting++
		g.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
		}
		g.mu.Lock()
		g.waiting--
	}
	rate, known := g.rates.Get(own.account)
	if !known {
		rate = flowcontrol.NewTokenBucketRateLimiter(float32(g.limits.CallsPerSecond), 2*int(g.limits.CallsPerSecond))
		g.rates.Add(own.account, rate)
	}
	own.since = time.Now()
	g.running = append(g.running, own)
	// A call keeps its turn while it waits for a rate token, which limits how many calls can wait.
	g.mu.Unlock()
	err = rate.(flowcontrol.RateLimiter).Wait(ctx)
	g.mu.Lock()
	if err != nil {
		g.drop(own)
		return nil, later(errBusy)
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.drop(own)
	}, nil
}

func (g *gate) drop(own *turn) {
	g.running = slices.DeleteFunc(g.running, func(t *turn) bool { return t == own })
	close(g.freed)
	g.freed = make(chan struct{})
}

func (g *gate) full(own *turn) bool {
	same := 0
	for _, t := range g.running {
		if t.account == own.account {
			same++
		}
	}
	return len(g.running) >= int(g.limits.Concurrency) || same >= max(int(g.limits.Concurrency)/2, 1)
}

// callFor grants the server's identity only to a call that has no credential, from a namespace that the admin has named.
func callFor(spec v1.DriverSpec, who tenant) drivers.Call {
	call, identity := drivers.Call{Endpoint: spec.Endpoint}, spec.ServerIdentity
	if identity == nil || len(who.credential) > 0 || !slices.Contains(identity.Namespaces, "*") && !slices.Contains(identity.Namespaces, who.subject.Namespace) {
		return call
	}
	call.ServerIdentity, call.Environment = true, map[string]string{}
	for _, name := range identity.Variables {
		if value, set := os.LookupEnv(name); set {
			call.Environment[name] = value
		}
	}
	return call
}
