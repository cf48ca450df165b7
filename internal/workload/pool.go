package workload

import (
	"bytes"
	"sync"

	"slipway.dev/slipway/pkg/drivers"
)

// Pool keeps one client per cluster.
type Pool struct {
	simulator Simulator

	mu       sync.Mutex
	clients  map[string]*remote
	watchers []func(cluster drivers.Ref, node string)
}

// NewPool returns an empty Pool. simulator may be nil.
func NewPool(simulator Simulator) *Pool {
	p := &Pool{simulator: simulator, clients: map[string]*remote{}}
	if simulator != nil {
		simulator.WatchNodes(p.notify)
	}
	return p
}

// WatchNodes calls changed for each change to a Node that matters to a Machine.
// The name is empty when the whole cluster comes into view or drops out of it. It must not block.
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
	if p.simulator != nil {
		if client, ok := p.simulator.Workload(cluster); ok {
			return client, nil
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.clients[cluster.String()]
	if old != nil && bytes.Equal(old.kubeconfig, kubeconfig) {
		return old, nil
	}
	client, err := newRemote(kubeconfig, func(node string) { p.notify(cluster, node) })
	if err != nil {
		return nil, err
	}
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
