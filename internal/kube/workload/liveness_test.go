package workload

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"slipway.dev/slipway/test/support/await"
)

var quickLiveness = livenessPolicy{period: 20 * time.Millisecond, timeout: time.Second, failureThreshold: 2}

// fakeAPIServer has one Node. Its watches stay open and silent, even when its reads fail.
type fakeAPIServer struct {
	*httptest.Server
	// recovered ends the reads that hang.
	recovered chan struct{}
	// failures is how many of the next reads fail, with a 500 or, if hangs is set, by not being answered.
	failures       atomic.Int64
	hangs          atomic.Bool
	reads, watches atomic.Int64
}

const forever = 1 << 40

func newFakeAPIServer(t *testing.T, node string) *fakeAPIServer {
	s := &fakeAPIServer{recovered: make(chan struct{})}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Query().Has("watch") {
			s.watches.Add(1)
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			return
		}
		s.reads.Add(1)
		failing := s.failures.Add(-1) >= 0
		switch {
		case failing && s.hangs.Load():
			select {
			case <-r.Context().Done():
			case <-s.recovered:
			}
			w.WriteHeader(http.StatusGatewayTimeout)
		case failing:
			w.WriteHeader(http.StatusInternalServerError)
		case r.URL.Path == "/api/v1/nodes":
			_, _ = fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "NodeList", "metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": %q}}]}`, node)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	s.EnableHTTP2 = true
	s.StartTLS()
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

func (s *fakeAPIServer) address() string { return s.Listener.Addr().String() }

// connectTo returns a client that has seen the server's Node and watches it.
func connectTo(t *testing.T, s *fakeAPIServer, dial func(context.Context, string, string) (net.Conn, error), others ...string) *remote {
	t.Helper()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
	config := &rest.Config{Host: s.URL, Dial: dial, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
	client, err := connect(config, others, quickLiveness, func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.close)
	await.Nil(t, func() error {
		if _, err := client.Nodes(t.Context()); err != nil || s.watches.Load() == 0 {
			return errors.Join(err, errors.New("there is no watch yet"))
		}
		return nil
	})
	return client
}

func awaitNode(t *testing.T, client Client, name string) {
	t.Helper()
	await.Nil(t, func() error {
		node, err := client.Node(t.Context(), name)
		if err == nil && node == nil {
			err = fmt.Errorf("the cache lacks the Node %s", name)
		}
		return err
	})
}

func TestACacheWhoseAPIServerHasStalledIsUnknownUntilItServesAgain(t *testing.T) {
	server := newFakeAPIServer(t, "a")
	client := connectTo(t, server, (&net.Dialer{}).DialContext)
	server.hangs.Store(true)
	server.failures.Store(forever)
	await.Nil(t, func() error {
		if _, err := client.Nodes(t.Context()); !errors.Is(err, ErrUnreachable) {
			return errors.Join(err, errors.New("the cache still counts as current"))
		}
		return nil
	})
	server.failures.Store(0)
	close(server.recovered)
	awaitNode(t, client, "a")
}

func TestAClientLeavesAnAPIServerThatAcceptsConnectionsAndDoesNotServe(t *testing.T) {
	direct := (&net.Dialer{}).DialContext
	for name, connectVia := range map[string]func(t *testing.T, sick, alsoSick, healthy *fakeAPIServer) *remote{
		"for another in its kubeconfig": func(t *testing.T, sick, alsoSick, healthy *fakeAPIServer) *remote {
			return connectTo(t, sick, direct, alsoSick.address(), healthy.address())
		},
		"by going round its endpoint": func(t *testing.T, sick, _, healthy *fakeAPIServer) *remote {
			client := connectTo(t, sick, direct)
			client.SetFallbacks(sick.address(), []string{sick.address(), healthy.address()})
			return client
		},
		"through a balancer that moves only new connections": func(t *testing.T, sick, _, healthy *fakeAPIServer) *remote {
			return connectTo(t, sick, func(ctx context.Context, network, address string) (net.Conn, error) {
				if sick.failures.Load() > 0 {
					address = healthy.address()
				}
				return direct(ctx, network, address)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			sick, alsoSick, healthy := newFakeAPIServer(t, "stale"), newFakeAPIServer(t, "stale"), newFakeAPIServer(t, "current")
			client := connectVia(t, sick, alsoSick, healthy)
			sick.failures.Store(forever)
			alsoSick.failures.Store(forever)
			awaitNode(t, client, "current")
		})
	}
}

func TestOneFailedProbeKeepsTheWatch(t *testing.T) {
	server := newFakeAPIServer(t, "a")
	connectTo(t, server, (&net.Dialer{}).DialContext)
	server.failures.Store(1)
	enough := server.reads.Load() + 10
	await.Nil(t, func() error {
		if server.reads.Load() < enough {
			return errors.New("too few probes have come")
		}
		return nil
	})
	if watches := server.watches.Load(); watches != 1 {
		t.Errorf("the client has started %d watches", watches)
	}
}
