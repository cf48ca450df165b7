package workload

import (
	"context"
	"net"
	"slices"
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

// detour dials an endpoint, and the API servers behind or beside it if that fails.
type detour struct {
	direct func(ctx context.Context, network, address string) (net.Conn, error)

	mu       sync.Mutex
	endpoint string
	servers  []string
	// balanced is true if the endpoint stands in front of the servers, and false if it is one more of them.
	balanced bool
	taken    bool
	// last is the address of the latest connection. failed is one that accepts connections and does not serve.
	last, failed string
}

func (d *detour) SetDetour(endpoint string, servers []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endpoint, d.servers, d.balanced = endpoint, servers, true
}

func (d *detour) setTaken(taken bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.taken = taken
}

// avoidLast has the address of the latest connection tried last, until forgive is called.
func (d *detour) avoidLast() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failed = d.last
}

func (d *detour) forgive() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failed = ""
}

// candidates starts after the address that has failed, so that each gets its turn when several fail.
func (d *detour) candidates(address string) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !strings.EqualFold(address, d.endpoint) {
		return []string{address}
	}
	others := slices.DeleteFunc(slices.Clone(d.servers), func(server string) bool { return server == address })
	all := append([]string{address}, others...)
	next := slices.Index(all, d.failed) + 1
	return slices.Concat(all[next:], all[:next])
}

// dial leaves the name that TLS checks as it is: every API server has the endpoint's in its certificate.
func (d *detour) dial(ctx context.Context, network, address string) (net.Conn, error) {
	var endpointErr error
	for _, candidate := range d.candidates(address) {
		conn, err := d.direct(ctx, network, candidate)
		if err == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.last = candidate
			d.taken = d.taken || d.balanced && candidate != address
			return conn, nil
		}
		if candidate == address {
			endpointErr = err
		}
	}
	return nil, endpointErr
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
