package tunnel

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"time"

	"github.com/gorilla/websocket"
	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/security/egress"
	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/pkg/drivers"
)

// Client is the host's side of the tunnel. It is stored on the host, and its private key never leaves the host.
type Client struct {
	// Address is the gateway's host and port, and Authority the Fingerprint of its certificate authority.
	Address   string      `json:"address"`
	Authority string      `json:"authority"`
	Identity  pki.Pair    `json:"identity"`
	Machine   drivers.Ref `json:"machine"`
	Cluster   string      `json:"cluster"`
	// Proxy is the URL of an HTTP proxy, or empty.
	Proxy string `json:"proxy,omitempty"`
	// Also is the gateway that the host is being moved to.
	Also *Gateway `json:"also,omitempty"`
	// Configured, if set, returns the proxy and CAs from the host's current node config.
	Configured func() egress.Route `json:"-"`
}

// ErrRefused means that the gateway rejected the request.
var ErrRefused = errors.New("the server refuses")

func (c Client) tlsConfig() (*tls.Config, error) {
	identity, err := tls.X509KeyPair([]byte(c.Identity.Cert), []byte(c.Identity.Key))
	return &tls.Config{
		Certificates: []tls.Certificate{identity}, MinVersion: tls.VersionTLS13,
		// The server sends its CA along with its certificate. It is verified by its fingerprint, not against the system roots.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			roots := x509.NewCertPool()
			for _, offered := range state.PeerCertificates {
				if Fingerprint(offered) == c.Authority {
					roots.AddCert(offered)
				}
			}
			if _, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: ServerName}); err != nil {
				return fmt.Errorf("%s is not the server that the join command was made for: %w", c.Address, err)
			}
			return nil
		},
	}, err
}

// routes lists the routes to the gateway, in the order to try them. The route that the host joined with is always included,
// so that a wrong proxy in the spec can still be fixed. The configured route keeps working after the first one's password changes.
func (c Client) routes() []egress.Route {
	var configured egress.Route
	if c.Configured != nil {
		configured = c.Configured()
	}
	joined := egress.Route{Proxy: c.Proxy, CAs: configured.CAs}
	switch {
	case configured.Proxy == c.Proxy && len(configured.NoProxy) == 0:
		return []egress.Route{joined}
	case configured.Proxy != "" && c.Proxy != "":
		return []egress.Route{configured, joined}
	}
	return []egress.Route{joined, configured}
}

// dialLimit is the timeout for one route.
const dialLimit = 15 * time.Second

// dial tries each route, and accepts one only after the gateway's certificate has been verified through it.
func (c Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	config, failures := c.tlsConfig()
	if failures != nil {
		return nil, failures
	}
	config.ServerName, _, _ = net.SplitHostPort(address)
	try := func(route egress.Route) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialLimit)
		defer cancel()
		conn, err := route.Dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		secured := tls.Client(conn, config)
		if err = secured.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
		}
		return secured, err
	}
	for _, route := range c.routes() {
		conn, err := try(route)
		if err == nil {
			return conn, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

func (c Client) url(scheme, path string) string {
	return scheme + "://" + c.Address + path + "?" + url.Values{"namespace": {c.Machine.Namespace}, "machine": {c.Machine.Name}}.Encode()
}

// Call posts a request to the gateway. It also returns the local address of the connection.
func Call[Out, In any](ctx context.Context, c Client, path, token string, in In) (out Out, from string, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, "", err
	}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		from, _, _ = net.SplitHostPort(got.Conn.LocalAddr().String())
	}})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url("https", path), bytes.NewReader(body))
	if err != nil {
		return out, "", err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	web := &http.Client{Timeout: time.Minute, Transport: &http.Transport{DialTLSContext: c.dial, DisableKeepAlives: true}}
	response, err := web.Do(request)
	if err != nil {
		return out, "", err
	}
	defer func() { _ = response.Body.Close() }()
	switch body, err = io.ReadAll(io.LimitReader(response.Body, 1<<16)); {
	case err != nil:
	case response.StatusCode == http.StatusOK:
		err = json.Unmarshal(body, &out)
	case response.StatusCode == http.StatusForbidden:
		err = fmt.Errorf("%w: %s", ErrRefused, bytes.TrimSpace(body))
	default:
		err = fmt.Errorf("the server answered %s: %s", response.Status, bytes.TrimSpace(body))
	}
	return out, from, err
}

// maintain keeps one tunnel open until ctx is canceled.
func (c Client) maintain(ctx context.Context, dial func(to string) (net.Conn, error)) {
	const shortest, longest = 250 * time.Millisecond, 15 * time.Second
	for delay := shortest; ctx.Err() == nil; delay = min(2*delay, longest) {
		started := time.Now()
		if err := c.connect(ctx, dial); ctx.Err() == nil {
			logrus.WithError(err).Warnf("No tunnel to %s", c.url("wss", PathConnect))
		}
		if time.Since(started) > 2*longest {
			delay = shortest
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait.Jitter(delay, 0.5)):
		}
	}
}

// connect opens a tunnel, and returns when it has closed.
func (c Client) connect(ctx context.Context, dial func(to string) (net.Conn, error)) error {
	dialer := &websocket.Dialer{NetDialTLSContext: c.dial, HandshakeTimeout: 2 * dialLimit}
	socket, response, err := dialer.DialContext(ctx, c.url("wss", PathConnect), nil) //nolint:bodyclose // The dialer needs no closing of it.
	if errors.Is(err, websocket.ErrBadHandshake) {
		cause, _ := io.ReadAll(response.Body)
		return fmt.Errorf("the server answered %s: %s", response.Status, bytes.TrimSpace(cause))
	}
	if err != nil {
		return err
	}
	return newSession(socket, func(_ context.Context, _, to string) (net.Conn, error) { return dial(to) }).serve(ctx)
}
