// Package probe asks a server whether it is healthy, over HTTP, mutual TLS or
// a Unix socket.
package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"slipway.dev/slipway/internal/node/agentapi"
)

const (
	timeout      = 3 * time.Second
	maxBodyBytes = 16 << 10
	maxReason    = 300
)

// Validate rejects a probe that could never pass. A nil probe is valid.
func Validate(p *agentapi.Probe) error {
	if p == nil {
		return nil
	}
	u, err := url.Parse(p.URL)
	if err != nil {
		return err
	}
	web := (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
	socket := u.Scheme == "unix" && u.Host == "" && u.Path != ""
	if !web && !socket {
		return fmt.Errorf("URL %q is none of http://HOST, https://HOST and unix:///PATH", p.URL)
	}
	for _, file := range []string{p.CAFile, p.ClientFile} {
		if file != "" && !filepath.IsAbs(file) {
			return fmt.Errorf("%q is not an absolute path", file)
		}
	}
	return nil
}

// Check runs a probe once. It rereads the certificates and opens a new connection, so that it sees what a new client would.
func Check(ctx context.Context, p agentapi.Probe) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL, nil)
	if err != nil {
		return err
	}
	if request.URL.Scheme == "unix" {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", request.URL.Path)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	config, err := TLSConfig(p.CAFile, p.ClientFile)
	if err != nil {
		return err
	}
	transport := &http.Transport{TLSClientConfig: config, DisableKeepAlives: true, TLSHandshakeTimeout: timeout}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET %s: %w", p.URL, err)
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s: %s", p.URL, response.Status, reason(string(body)))
	}
	return nil
}

// reason drops the checks that passed from a Kubernetes or etcd health report.
func reason(body string) string {
	var words []string
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, "[+]") {
			words = append(words, strings.Fields(line)...)
		}
	}
	text := strings.Join(words, " ")
	return strings.ToValidUTF8(text[:min(len(text), maxReason)], "")
}

// TLSConfig trusts caFile and presents the certificate and key in clientFile. Either may be empty.
func TLSConfig(caFile, clientFile string) (*tls.Config, error) {
	// Probes carry nothing secret and run many times a second, so they take the cheapest key exchange.
	config := &tls.Config{MinVersion: tls.VersionTLS12, CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256}}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errors.New(caFile + " holds no certificate")
		}
	}
	if clientFile != "" {
		pair, err := tls.LoadX509KeyPair(clientFile, clientFile)
		if err != nil {
			return nil, fmt.Errorf("load the client certificate %s: %w", clientFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
