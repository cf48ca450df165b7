// Package api serves the REST API and the web UI. It grants no permissions
// itself: every request acts as its caller, and the management cluster's RBAC decides.
package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/lru"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/server/web"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/why"
)

// fieldManager is the name under which the API writes.
const fieldManager = "slipway-api"

// Options are what an API works with.
type Options struct {
	// Client has the server's own permissions.
	Client *client.Client
	Agents func(context.Context) why.Agents
	// Leader, if set, returns the host and port of the replica that reaches all agents, or "" if that is this one or none.
	Leader func(context.Context) string
	// URL is where people reach the API. Its host and Hosts are the names that it answers to, beside addresses and localhost.
	URL   *url.URL
	Hosts []string
	// CertFile and KeyFile replace the certificate that the API generates for itself.
	CertFile, KeyFile string
	// Audit takes a line of JSON for each change. If it is nil, they go to the log.
	Audit io.Writer
	// OIDC is off while it has no issuer.
	OIDC OIDC
}

// API serves one replica's requests.
type API struct {
	options Options
	mux     *http.ServeMux
	limits  *limits
	audit   auditLog
	// callers holds each credential's client, for a short while.
	callers *cache.LRUExpireCache
	// proven holds the credentials that have been valid, so that a flood of bad ones from the same address does not throttle them.
	proven  *lru.Cache
	closing chan struct{}

	// These are set only in a server, and not for `slipway ui`.
	keys         *keys
	sessions     *sessions
	certificates *certificates
	peers        *http.Client
	provider     *provider
	// local is set for the API of `slipway ui`.
	local *local
}

// local is one person's API, which acts with their kubeconfig.
type local struct {
	namespace, token string
	code             atomic.Pointer[string]
	// loggedIn ends at the logout, which also ends the token and its streams.
	loggedIn context.Context
	logOut   context.CancelFunc
}

func newAPI(options Options) *API {
	a := &API{
		options: options, mux: http.NewServeMux(), limits: newLimits(), audit: auditLog{to: options.Audit}, callers: cache.NewLRUExpireCache(1024),
		proven: lru.New(10_000), closing: make(chan struct{}),
	}
	methods := map[string][]string{}
	for _, r := range routes() {
		a.mux.HandleFunc(r.method+" "+r.path, func(w http.ResponseWriter, request *http.Request) { a.serve(w, request, r) })
		methods[r.path] = append(methods[r.path], r.method)
	}
	for path, allowed := range methods {
		a.mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", strings.Join(allowed, ", "))
			fail(w, refuse(wire.MethodNotAllowed, "this route takes %s", strings.Join(allowed, ", ")))
		})
	}
	a.mux.HandleFunc("/v1/", func(w http.ResponseWriter, _ *http.Request) {
		fail(w, refuse(wire.NotFound, "there is no such route; /v1/openapi.json lists them"))
	})
	a.mux.Handle("/", web.Handler())
	return a
}

// New returns a server's API. Its keys, which all replicas share, are kept in a namespace.
func New(ctx context.Context, options Options, namespace string) (a *API, err error) {
	a = newAPI(options)
	if options.OIDC.Issuer != "" {
		if a.provider, err = newProvider(options.OIDC, options.URL); err != nil {
			return nil, err
		}
		a.mux.HandleFunc("GET /auth/login", a.startLogin)
		a.mux.HandleFunc("GET "+callbackPath, a.finishLogin)
	}
	if a.keys, err = loadKeys(ctx, options.Client, namespace); err != nil {
		return nil, err
	}
	a.sessions = &sessions{core: options.Client.Kube.CoreV1(), namespace: namespace, key: a.keys.session, open: map[*openRequest]bool{}}
	a.peers = a.keys.peerClient()
	a.certificates = &certificates{ca: a.keys.ca, names: a.names(), certFile: options.CertFile, keyFile: options.KeyFile}
	return a, a.certificates.refresh()
}

// NewLocal returns an API for whoever has the code, which works once. All requests use options.Client.
func NewLocal(options Options, namespace string) (a *API, code string) {
	a, code = newAPI(options), rand.Text()
	a.local = &local{namespace: namespace, token: rand.Text()}
	a.local.loggedIn, a.local.logOut = context.WithCancel(context.Background())
	a.local.code.Store(&code)
	return a, code
}

func (a *API) names() []string {
	names := append([]string{"localhost"}, a.options.Hosts...)
	if a.options.URL != nil {
		names = append(names, a.options.URL.Hostname())
	}
	return names
}

// answersTo checks the Host header against DNS rebinding. IP addresses cannot be rebound, so they are accepted.
func (a *API) answersTo(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.TrimSuffix(strings.Trim(host, "[]"), ".")
	_, err := netip.ParseAddr(host)
	return err == nil || slices.ContainsFunc(a.names(), func(name string) bool { return strings.EqualFold(name, host) })
}

var (
	crossOrigin = http.NewCrossOriginProtection()
	headers     = map[string]string{
		"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
			"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
		"X-Content-Type-Options":       "nosniff",
		"Referrer-Policy":              "no-referrer",
		"Cross-Origin-Opener-Policy":   "same-origin",
		"Cross-Origin-Resource-Policy": "same-origin",
		"Cache-Control":                "no-store",
	}
)

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range headers {
		w.Header().Set(name, value)
	}
	switch {
	case !a.answersTo(r.Host):
		fail(w, refuse(wire.UnknownHost, "this server does not answer to the name %.100q; --api-url and --api-host give it names", r.Host))
	case crossOrigin.Check(r) != nil:
		fail(w, refuse(wire.Forbidden, "a page of another origin may change nothing here"))
	default:
		a.mux.ServeHTTP(w, r)
	}
}

func (a *API) serviceFor(c *client.Client) *service.Service {
	s := &service.Service{Caller: c, Manager: fieldManager, Seen: &service.Seen{}, Agents: a.options.Agents, Namespace: cmp.Or(a.local, &local{}).namespace}
	if a.local == nil {
		s.Server = a.options.Client
	}
	return s
}
