// Package company simulates a company's network for tests: its certificate authorities, its proxy and its charts.
package company

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/internal/security/pki"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Root creates a root CA.
func Root(t testing.TB) pki.Pair {
	t.Helper()
	root, err := pki.NewAuthority("Company Root", time.Now())
	must(t, err)
	return root
}

// Intermediate creates a CA with an RSA key, signed by another CA. edit, if not nil, can change its certificate.
func Intermediate(t testing.TB, parent pki.Pair, edit func(*x509.Certificate)) pki.Pair {
	t.Helper()
	signer, err := tls.X509KeyPair([]byte(parent.Cert), []byte(parent.Key))
	must(t, err)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Company Issuing " + rand.Text()[:4]}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(3, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true,
	}
	if edit != nil {
		edit(template)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	must(t, err)
	text, err := keyutil.MarshalPrivateKeyToPEM(key)
	must(t, err)
	return pki.Pair{Cert: pki.Encode(&x509.Certificate{Raw: der}), Key: string(text)}
}

// Listen listens on a free loopback port until the test ends.
func Listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Secure adds TLS to a listener. It serves a certificate for the given hosts, followed by the CA's certificate.
func Secure(t testing.TB, listener net.Listener, authority pki.Pair, hosts ...string) net.Listener {
	t.Helper()
	pair, err := authority.Issue(pki.Subject{CommonName: hosts[0], Hosts: hosts}, time.Now())
	must(t, err)
	certificate, err := tls.X509KeyPair([]byte(pair.Cert+authority.Cert), []byte(pair.Key))
	must(t, err)
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}})
}

// Serve serves until the test ends, and returns the listener's address.
func Serve(t testing.TB, listener net.Listener, handler http.Handler) string {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	t.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	return listener.Addr().String()
}

// Proxy is an HTTP proxy that requires authentication. It forwards every CONNECT to one address, whatever host is requested.
func Proxy(username, password, to string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Authorization", r.Header.Get("Proxy-Authorization"))
		if user, given, _ := r.BasicAuth(); user != username || given != password {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		far, err := net.Dial("tcp", to)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer func() { _ = far.Close() }()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(near, far)
			_ = near.Close()
		}()
		_, _ = io.Copy(far, near)
	})
}
