package workload

import (
	"context"
	"net"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// Detourer is a Client that can go round an endpoint which does not answer.
type Detourer interface {
	// SetDetour gives the API servers that stand behind an endpoint, all as host:port.
	SetDetour(endpoint string, servers []string)
	// CheckEndpoint says why the endpoint does not answer, if the client has had to go round it and it still does not.
	CheckEndpoint(ctx context.Context) error
}

type detour struct {
	direct func(ctx context.Context, network, address string) (net.Conn, error)

	mu       sync.Mutex
	endpoint string
	servers  []string
	taken    bool
}

func (d *detour) SetDetour(endpoint string, servers []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endpoint, d.servers = endpoint, servers
}

func (d *detour) setTaken(taken bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.taken = taken
}

// dial leaves the name that TLS checks as it is: every API server has the endpoint's in its certificate.
func (d *detour) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := d.direct(ctx, network, address)
	d.mu.Lock()
	endpoint, servers := d.endpoint, d.servers
	d.mu.Unlock()
	if err == nil || !strings.EqualFold(address, endpoint) {
		return conn, err
	}
	for _, server := range servers {
		if conn, err := d.direct(ctx, network, server); err == nil {
			d.setTaken(true)
			return conn, nil
		}
	}
	return nil, err
}

func (d *detour) CheckEndpoint(ctx context.Context) error {
	d.mu.Lock()
	endpoint, taken := d.endpoint, d.taken
	d.mu.Unlock()
	if !taken {
		return nil
	}
	conn, err := d.direct(ctx, "tcp", endpoint)
	if err != nil {
		return err
	}
	d.setTaken(false)
	return conn.Close()
}

// LacksNetworkPlugin reports whether a Node's kubelet runs, and says that its runtime has no pod network.
// The name of the runtime's condition, which it passes on in a message, is the only sign that Kubernetes gives.
func LacksNetworkPlugin(node *corev1.Node) bool {
	ready := ReadyCondition(node)
	return ready.Status == corev1.ConditionFalse && strings.Contains(ready.Message, "NetworkReady=false")
}
