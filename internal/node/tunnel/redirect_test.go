package tunnel_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/await"
)

var machine = drivers.Ref{Namespace: "team", Name: "edge", ID: "1"}

type gateway struct {
	*tunnel.Server
	tunnel.Gateway
}

func newGateway(t *testing.T) gateway {
	authority, err := pki.NewAuthority("gateway", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	serving, issueErr := authority.Issue(pki.Subject{CommonName: tunnel.ServerName, Hosts: []string{tunnel.ServerName}}, time.Now())
	chain, chainErr := tls.X509KeyPair([]byte(serving.Cert+authority.Cert), []byte(serving.Key))
	root, err := pki.Parse([]byte(authority.Cert))
	if err := errors.Join(issueErr, chainErr, err); err != nil {
		t.Fatal(err)
	}
	tunnels := tunnel.NewServer()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { tunnels.Serve(w, r, machine) }))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{chain}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return gateway{tunnels, tunnel.Gateway{Address: server.Listener.Addr().String(), Authority: tunnel.Fingerprint(root)}}
}

func (g gateway) await(t *testing.T, connected bool) {
	t.Helper()
	await.Nil(t, func() error {
		conn, err := g.Dial(t.Context(), machine, "agent")
		if err == nil {
			_ = conn.Close()
		}
		if (err == nil) != connected {
			return errors.Join(errors.New("the tunnel is not as wanted"), err)
		}
		return nil
	})
}

func TestAHostKeepsBothGatewaysUntilOneClaimsIt(t *testing.T) {
	old, next := newGateway(t), newGateway(t)
	identity, err := pki.NewAuthority("host", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	var stored atomic.Pointer[tunnel.Client]
	var full atomic.Bool
	host := tunnel.Client{Address: old.Address, Authority: old.Authority, Identity: identity, Machine: machine}
	go func() {
		_ = host.Follow(t.Context(), func(string) (net.Conn, error) { return nil, io.EOF }, func(c tunnel.Client) error {
			if full.Load() {
				return errors.New("the disk is full")
			}
			stored.Store(&c)
			return nil
		})
	}()
	order := func(from gateway, also *tunnel.Gateway, keeps gateway) {
		t.Helper()
		if err := from.Redirect(t.Context(), machine, also); err != nil {
			t.Fatal(err)
		}
		if c := stored.Load(); c.Address != keeps.Address || c.Authority != keeps.Authority || (c.Also == nil) != (also == nil) {
			t.Fatalf("the host has stored %s and %v", c.Address, c.Also)
		}
		old.await(t, keeps == old || also != nil)
		next.await(t, keeps == next || also != nil)
	}
	old.await(t, true)
	full.Store(true)
	if err := old.Redirect(t.Context(), machine, &next.Gateway); err == nil || err.Error() != "the disk is full" {
		t.Fatalf("an order that was not stored: %v", err)
	}
	full.Store(false)
	order(old, &next.Gateway, old)
	order(old, nil, old)
	order(old, &next.Gateway, old)
	order(next, nil, next)
}
