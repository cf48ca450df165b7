package workload

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"
)

// Failover is a Client that can fall back to the API servers behind an unresponsive endpoint.
type Failover interface {
	// SetFallbacks sets the API servers behind an endpoint. All addresses are host:port.
	SetFallbacks(endpoint string, servers []string)
	// CheckEndpoint returns the endpoint's error if the client has had to bypass it and it is still unresponsive.
	CheckEndpoint(ctx context.Context) error
}

// failover dials an endpoint, and falls back to other API servers if that fails.
type failover struct {
	direct func(ctx context.Context, network, address string) (net.Conn, error)

	mu       sync.Mutex
	endpoint string
	servers  []string
	// balanced is true if the endpoint is a load balancer for the servers, and false if it is itself one of the API servers.
	balanced bool
	bypassed bool
	// last is the address of the latest connection. failed is an address that accepts connections but does not serve requests.
	last, failed string
}

func (d *failover) SetFallbacks(endpoint string, servers []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endpoint, d.servers, d.balanced = endpoint, servers, true
}

func (d *failover) setBypassed(bypassed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.bypassed = bypassed
}

// avoidLast moves the address of the latest connection to the end of the candidates, until clearFailed is called.
func (d *failover) avoidLast() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failed = d.last
}

func (d *failover) clearFailed() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failed = ""
}

// candidates starts after the failed address, so that every address is tried in turn when several fail.
func (d *failover) candidates(address string) []string {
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

// dial does not change the TLS server name, because every API server has the endpoint in its certificate.
func (d *failover) dial(ctx context.Context, network, address string) (net.Conn, error) {
	var endpointErr error
	for _, candidate := range d.candidates(address) {
		conn, err := d.direct(ctx, network, candidate)
		if err == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.last = candidate
			d.bypassed = d.bypassed || d.balanced && candidate != address
			return conn, nil
		}
		if candidate == address {
			endpointErr = err
		}
	}
	return nil, endpointErr
}

func (d *failover) CheckEndpoint(ctx context.Context) error {
	d.mu.Lock()
	endpoint, bypassed := d.endpoint, d.bypassed
	d.mu.Unlock()
	if !bypassed {
		return nil
	}
	conn, err := d.direct(ctx, "tcp", endpoint)
	if err != nil {
		return err
	}
	d.setBypassed(false)
	return conn.Close()
}
