package api

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"slipway.dev/slipway/internal/security/pki"
)

// Serve answers on a listener until ctx ends: with TLS, unless the API is a local one.
func (a *API) Serve(ctx context.Context, listener net.Listener) error {
	quiet := logrus.StandardLogger().WriterLevel(logrus.DebugLevel)
	defer func() { _ = quiet.Close() }()
	server := &http.Server{
		Handler: a, ErrorLog: log.New(quiet, "", 0),
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: requestTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
	}
	if a.sessions != nil {
		following, stop := context.WithCancel(ctx)
		defer stop()
		go a.sessions.follow(following)
	}
	ended := make(chan error, 1)
	go func() {
		if a.local != nil {
			ended <- server.Serve(listener)
			return
		}
		server.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: a.certificates.get}
		ended <- server.ServeTLS(listener, "", "")
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	// Changes under way get a moment to finish, and streams end at once.
	close(a.closing)
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	_ = server.Shutdown(grace)
	return server.Close()
}

// certificates are read again, or renewed, while the server runs.
type certificates struct {
	ca                pki.Pair
	names             []string
	certFile, keyFile string

	mu         sync.Mutex
	checked    time.Time
	issued     pki.Pair
	own, given *tls.Certificate
}

func (c *certificates) refresh() (err error) {
	if c.checked = time.Now(); c.own == nil || pki.Due([]byte(c.issued.Cert), c.checked) {
		issued, err := c.ca.Issue(pki.Subject{CommonName: "slipway", Hosts: slices.Concat(c.names, []string{"127.0.0.1", "::1", peerName})}, c.checked)
		if err != nil {
			return fmt.Errorf("make the API's certificate: %w", err)
		}
		own, err := tls.X509KeyPair([]byte(issued.Cert), []byte(issued.Key))
		if err != nil {
			return err
		}
		c.issued, c.own = issued, &own
	}
	if c.certFile == "" {
		return nil
	}
	given, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("--api-tls-cert-file and --api-tls-key-file: %w", err)
	}
	c.given = &given
	return nil
}

func (c *certificates) get(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.checked) > time.Second {
		if err := c.refresh(); err != nil {
			logrus.WithError(err).Warn("The API keeps the certificate that it has")
		}
	}
	if c.given == nil || hello.ServerName == peerName {
		return c.own, nil
	}
	return c.given, nil
}
