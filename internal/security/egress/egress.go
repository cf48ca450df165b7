// Package egress configures outbound connections from a corporate network: the HTTP proxy, its exceptions, and extra trusted CAs.
package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
	socks "golang.org/x/net/proxy"

	"slipway.dev/slipway/internal/security/dialpolicy"
	"slipway.dev/slipway/internal/security/reply"
)

// Route is one outbound configuration. The zero value leaves a transport unchanged, and dials directly.
type Route struct {
	// Proxy is a URL, which may hold a password.
	Proxy   string   `json:"proxy,omitempty"`
	NoProxy []string `json:"noProxy,omitempty"`
	// CAs are PEM certificates to trust in addition to the system's.
	CAs string `json:"cas,omitempty"`
}

// IsZero reports whether a route has no proxy and no CAs.
func (r Route) IsZero() bool { return r.Proxy == "" && r.CAs == "" }

// Variables returns the proxy settings as environment variables.
func (r Route) Variables() []string {
	if r.Proxy == "" {
		return nil
	}
	return []string{"HTTP_PROXY=" + r.Proxy, "HTTPS_PROXY=" + r.Proxy, "NO_PROXY=" + strings.Join(r.NoProxy, ",")}
}

// ProxyFor returns the proxy that a URL is reached through, or nil. Loopback is always reached directly.
func (r Route) ProxyFor(to *url.URL) (*url.URL, error) {
	return (&httpproxy.Config{HTTPProxy: r.Proxy, HTTPSProxy: r.Proxy, NoProxy: strings.Join(r.NoProxy, ",")}).ProxyFunc()(to)
}

// Configure applies the route to a transport. If the route has no proxy, the transport keeps its own.
func (r Route) Configure(transport *http.Transport) {
	if r.Proxy != "" {
		transport.Proxy = dialpolicy.Through(func(request *http.Request) (*url.URL, error) { return r.ProxyFor(request.URL) })
	}
	transport.OnProxyConnectResponse = func(_ context.Context, proxy *url.URL, request *http.Request, response *http.Response) error {
		return refusal(proxy, request.Host, response)
	}
	if r.CAs != "" {
		if transport.TLSClientConfig == nil {
			transport.TLSClientConfig = &tls.Config{}
		}
		transport.TLSClientConfig.RootCAs = r.roots(transport.TLSClientConfig.RootCAs)
	}
}

// Transport returns a transport for a tenant's downloads that uses the route and obeys the server's dial policy.
func (r Route) Transport() *http.Transport {
	transport := &http.Transport{ForceAttemptHTTP2: true, TLSHandshakeTimeout: 30 * time.Second, ResponseHeaderTimeout: time.Minute, IdleConnTimeout: time.Minute}
	dialpolicy.Guard(transport)
	r.Configure(transport)
	return transport
}

func (r Route) roots(base *x509.CertPool) *x509.CertPool {
	if base != nil {
		base = base.Clone()
	} else if base, _ = x509.SystemCertPool(); base == nil {
		base = x509.NewCertPool()
	}
	base.AppendCertsFromPEM([]byte(r.CAs))
	return base
}

func refusal(proxy *url.URL, address string, response *http.Response) error {
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusProxyAuthRequired, http.StatusUnauthorized:
		return reply.Errorf("the proxy %s wants a username and password, and rejected the request (%s)", proxy.Host, reply.Status(response.StatusCode))
	}
	return reply.Errorf("the proxy %s answered %s when asked for %s", proxy.Host, reply.Status(response.StatusCode), address)
}

// Dial opens a connection through the proxy, for a caller whose own TLS settings must not apply to the proxy.
// The target must not send anything before the client does.
func (r Route) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	var dialer net.Dialer
	proxy, err := r.ProxyFor(&url.URL{Scheme: "https", Host: address})
	switch {
	case err != nil:
		return nil, err
	case proxy == nil:
		return dialer.DialContext(ctx, network, address)
	case strings.HasPrefix(proxy.Scheme, "socks5"):
		through, err := socks.FromURL(proxy, &dialer)
		if err != nil {
			return nil, err
		}
		return through.(socks.ContextDialer).DialContext(ctx, network, address)
	}
	port, dial := "80", dialer.DialContext
	if proxy.Scheme == "https" {
		port, dial = "443", (&tls.Dialer{Config: &tls.Config{RootCAs: r.roots(nil)}}).DialContext
	}
	conn, err := dial(ctx, network, net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), port)))
	if err != nil {
		return nil, fmt.Errorf("the proxy %s: %w", proxy.Host, err)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := connect(conn, proxy, address); err != nil {
		_ = conn.Close()
		return nil, errors.Join(ctx.Err(), err)
	}
	return conn, nil
}

func connect(conn net.Conn, proxy *url.URL, address string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if password, _ := proxy.User.Password(); proxy.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return fmt.Errorf("the proxy %s: %w", proxy.Host, err)
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), request) //nolint:bodyclose // The body is the stream.
	if err != nil {
		return fmt.Errorf("the proxy %s: %w", proxy.Host, err)
	}
	return refusal(proxy, address, response)
}
