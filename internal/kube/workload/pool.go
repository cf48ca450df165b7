package workload

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"net/url"
	"sync"

	"slipway.dev/slipway/pkg/drivers"
)

// Pool keeps one client per cluster.
type Pool struct {
	// Route returns the dialer of a cluster that cannot be dialed directly, or nil. Set it before the first use.
	Route func(cluster drivers.Ref) func(context.Context) (net.Conn, error)

	liveness livenessPolicy

	mu       sync.Mutex
	clients  map[string]*remote
	watchers []func(cluster drivers.Ref, node string)
}

// NewPool returns an empty Pool.
func NewPool() *Pool {
	return &Pool{liveness: defaultLiveness, clients: map[string]*remote{}}
}

// WatchNodes calls changed for each change to a Node that matters to a Machine. The name is empty when
// the whole cluster becomes reachable or unreachable. changed must not block.
func (p *Pool) WatchNodes(changed func(cluster drivers.Ref, node string)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = append(p.watchers, changed)
}

func (p *Pool) notify(cluster drivers.Ref, node string) {
	p.mu.Lock()
	watchers := p.watchers
	p.mu.Unlock()
	for _, changed := range watchers {
		changed(cluster, node)
	}
}

// Get implements Source.
func (p *Pool) Get(cluster drivers.Ref, kubeconfig []byte) (Client, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.clients[cluster.String()]
	if old != nil && bytes.Equal(old.kubeconfig, kubeconfig) {
		return old, nil
	}
	config, others, err := readKubeconfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	if direct := config.Dial; p.Route != nil && p.Route(cluster) != nil {
		// The route ends at a node's local load balancer, which picks an API server itself.
		others = nil
		// Every API server has this name in its certificate.
		config.ServerName, config.Proxy = "kubernetes", func(*http.Request) (*url.URL, error) { return nil, nil }
		config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if dial := p.Route(cluster); dial != nil {
				return dial(ctx)
			}
			return direct(ctx, network, address)
		}
	}
	client, err := connect(config, others, p.liveness, func(node string) { p.notify(cluster, node) })
	if err != nil {
		return nil, err
	}
	client.kubeconfig = kubeconfig
	if old != nil {
		old.close()
	}
	p.clients[cluster.String()] = client
	return client, nil
}

// Forget closes a cluster's client.
func (p *Pool) Forget(namespace, name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := drivers.Ref{Namespace: namespace, Name: name}.String()
	if client := p.clients[key]; client != nil {
		client.close()
		delete(p.clients, key)
	}
}

// Close closes all clients.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, client := range p.clients {
		client.close()
	}
	clear(p.clients)
}
