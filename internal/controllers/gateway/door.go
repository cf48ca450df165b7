package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/lru"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/node/preflight"
	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/pkg/drivers"
)

// The limits of the gateway. Rates are of requests a second from one address.
const (
	requestRate  = 20
	requestBurst = 200
	maxBodyBytes = 4 << 10
)

//go:embed join.sh
var script string

// door is the gateway while it listens.
type door struct {
	Options
	address, listen, pin, authority string
	serving                         pki.Pair
	end                             func()
	limiters                        *lru.Cache
	// registering takes one host at a time, since each is checked against the others.
	registering sync.Mutex
}

func (d *door) close() {
	if d != nil {
		d.end()
	}
}

type connKey struct{}

func openDoor(ctx context.Context, options Options, address, listen string) (*door, error) {
	authority, serving, err := options.keys(ctx)
	if err != nil {
		return nil, err
	}
	chain, chainErr := tls.X509KeyPair([]byte(serving.Cert+authority.Cert), []byte(serving.Key))
	root, rootErr := pki.Parse([]byte(authority.Cert))
	if err := errors.Join(chainErr, rootErr); err != nil {
		return nil, err
	}
	// A host's certificate only carries its key, which the handshake proves that it holds.
	listener, err := tls.Listen("tcp", listen, &tls.Config{Certificates: []tls.Certificate{chain}, ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS12})
	if err != nil {
		return nil, err
	}
	pin := sha256.Sum256(chain.Leaf.RawSubjectPublicKeyInfo)
	d := &door{Options: options, address: address, listen: listen, serving: serving, pin: "sha256//" + base64.StdEncoding.EncodeToString(pin[:]), limiters: lru.New(10000)}
	d.authority = tunnel.Fingerprint(root)
	text := strings.NewReplacer("@PIN@", d.pin, "@ADDRESS@", address, "@AUTHORITY@", d.authority).Replace(script)
	mux := http.NewServeMux()
	for pattern, handler := range map[string]func(http.ResponseWriter, *http.Request) error{
		"GET " + tunnel.PathScript:    func(w http.ResponseWriter, _ *http.Request) error { _, _ = io.WriteString(w, text); return nil },
		"GET " + tunnel.PathAgent:     d.sendAgent,
		"POST " + tunnel.PathOffer:    d.offer,
		"POST " + tunnel.PathRegister: d.register,
		"GET " + tunnel.PathConnect:   d.connect,
		"POST " + tunnel.PathLeft:     d.left,
	} {
		mux.HandleFunc(pattern, d.guard(handler))
	}
	life, end := context.WithCancel(ctx)
	server := &http.Server{
		Handler: mux, ReadTimeout: 30 * time.Second, IdleTimeout: 30 * time.Second, MaxHeaderBytes: maxBodyBytes, ErrorLog: log.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return life },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
	d.end = func() { end(); _ = server.Close() }
	go func() { _ = server.Serve(listener) }()
	logrus.Infof("Hosts can join at %s", address)
	return d, nil
}

// refusal is an error that its cause may be told.
type refusal struct{ error }

func (d *door) guard(handler func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		from, _, _ := net.SplitHostPort(r.RemoteAddr)
		limiter, known := d.limiters.Get(from)
		if !known {
			limiter = rate.NewLimiter(requestRate, requestBurst)
			d.limiters.Add(from, limiter)
		}
		if !limiter.(*rate.Limiter).Allow() {
			http.Error(w, "too many requests", http.StatusTooManyRequests)
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		if err := handler(w, r); errors.Is(err, jointoken.ErrNone) || errors.As(err, &refusal{}) {
			http.Error(w, err.Error(), http.StatusForbidden)
		} else if err != nil {
			logrus.WithError(err).Warn("A joining host was not served")
			http.Error(w, "that failed; the server's log says why", http.StatusServiceUnavailable)
		}
	}
}

func (d *door) token(r *http.Request) (*jointoken.Record, error) {
	token, err := d.store().Token(r.Context(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	if err != nil {
		return nil, err
	}
	if cluster, ok := d.Runtime.Clusters.Get(token.Cluster.Namespace, token.Cluster.Name); !ok || cluster.DeletionTimestamp != nil || driverargs.Ref(cluster) != token.Cluster {
		return nil, jointoken.ErrNone
	}
	return token, nil
}

func keyOf(r *http.Request) string {
	if len(r.TLS.PeerCertificates) == 0 {
		return ""
	}
	return tunnel.Fingerprint(r.TLS.PeerCertificates[0])
}

func (d *door) host(r *http.Request) (*jointoken.Record, error) {
	if keyOf(r) == "" {
		return nil, jointoken.ErrNone
	}
	host, err := d.store().Host(r.Context(), r.URL.Query().Get("namespace"), r.URL.Query().Get("machine"))
	if err == nil && host.SHA256 != keyOf(r) {
		return nil, jointoken.ErrNone
	}
	return host, err
}

func (d *door) sendAgent(w http.ResponseWriter, r *http.Request) error {
	if _, err := d.token(r); err != nil {
		return err
	}
	agent, err := d.Cache.Agent(d.Agent, preflight.GoArch(r.URL.Query().Get("machine")))
	if err != nil {
		return refusal{err}
	}
	http.ServeFile(w, r, d.Cache.Blobs().Path(agent.SHA256))
	return nil
}

func (d *door) offer(w http.ResponseWriter, r *http.Request) error {
	token, err := d.token(r)
	if err != nil {
		return err
	}
	m, exists := d.Runtime.Machines.Get(token.Cluster.Namespace, r.URL.Query().Get("machine"))
	member := exists && m.Spec.ClusterName == token.Cluster.Name && configOf(m).Key == cmp.Or(keyOf(r), "none")
	return json.NewEncoder(w).Encode(tunnel.Offer{Cluster: token.Cluster.Name, Roles: token.Roles, Time: time.Now(), Member: member})
}

func (d *door) connect(w http.ResponseWriter, r *http.Request) error {
	host, err := d.host(r)
	if err == nil && !host.Connected {
		host.Connected = true
		err = d.store().Save(r.Context(), host)
	}
	if err != nil {
		return err
	}
	go func() {
		d.whileAdmitted(r, host.Machine)
		// The HTTP server does not close a connection that has become a tunnel.
		_ = r.Context().Value(connKey{}).(net.Conn).Close()
	}()
	d.Runtime.Clusters.Enqueue(host.Cluster.Namespace, host.Cluster.Name)
	d.Tunnels.Serve(w, r, host.Machine)
	return nil
}

// whileAdmitted returns when a request ends, or its key is no longer that machine's. An API server that does not answer revokes nothing.
func (d *door) whileAdmitted(r *http.Request, machine drivers.Ref) {
	_ = wait.PollUntilContextCancel(r.Context(), wait.Jitter(cmp.Or(d.Recheck, recheckEvery), 0.5), false, func(context.Context) (revoked bool, _ error) {
		host, err := d.host(r)
		return errors.Is(err, jointoken.ErrNone) || err == nil && host.Machine != machine, nil
	})
}

func (d *door) left(w http.ResponseWriter, r *http.Request) error {
	host, err := d.host(r)
	if err == nil {
		err = d.store().Delete(r.Context(), host)
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(host.Machine)
}
