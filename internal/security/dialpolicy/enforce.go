package dialpolicy

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

// The variables that hold a server's policy.
const (
	DenyVariable  = "SLIPWAY_DIAL_DENY"
	AllowVariable = "SLIPWAY_DIAL_ALLOW"
)

const refreshEvery = 30 * time.Second

type enforced struct {
	Policy
	management Management
}

// current is global, so that no client can be built that bypasses the policy. It is nil in CLI commands and agents.
var current atomic.Pointer[enforced]

// Enforce enforces the policy from the environment, and refreshes the management cluster's ranges until ctx is canceled.
// The returned function lifts the policy.
func Enforce(ctx context.Context, kube kubernetes.Interface) (lift func(), err error) {
	policy, err := Parse(os.Getenv(DenyVariable), os.Getenv(AllowVariable))
	if err != nil {
		return nil, err
	}
	now := &enforced{Policy: policy}
	if policy.needsManagement() {
		if now.management, err = discover(ctx, kube); err != nil {
			return nil, fmt.Errorf("the dial policy needs the management cluster's ranges: %w", err)
		}
	}
	current.Store(now)
	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_ = wait.PollUntilContextCancel(ctx, refreshEvery, false, func(ctx context.Context) (bool, error) {
			if !policy.needsManagement() {
				return true, nil
			}
			if management, err := discover(ctx, kube); err == nil {
				current.Store(&enforced{policy, management})
			} else if ctx.Err() == nil {
				logrus.WithError(err).Warn("Cannot refresh the management cluster's ranges; the dial policy keeps the previous ones")
			}
			return false, nil
		})
	}()
	return func() {
		stop()
		<-stopped
		current.Store(nil)
	}, nil
}

// Control is the net.Dialer.Control of every dial to an address that a tenant can write.
func Control(_, address string, _ syscall.RawConn) error {
	now := current.Load()
	if now == nil {
		return nil
	}
	resolved, err := netip.ParseAddrPort(address)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return now.Check(resolved.Addr(), now.management)
}

// Proxy is the http.Transport.Proxy to use with Control. Behind a proxy, Control sees only the proxy's address,
// so the request's host is checked here. A name that only the proxy can resolve is left to the proxy's own policy.
func Proxy(request *http.Request) (*url.URL, error) {
	return Through(fromEnvironment())(request)
}

// fromEnvironment chooses a proxy as the Kubernetes clients do.
var fromEnvironment = sync.OnceValue(func() func(*http.Request) (*url.URL, error) {
	return utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
})

// Through is like Proxy, with a function that chooses the proxy in place of the environment.
func Through(choose func(*http.Request) (*url.URL, error)) func(*http.Request) (*url.URL, error) {
	return func(request *http.Request) (*url.URL, error) {
		proxy, err := choose(request)
		now := current.Load()
		if proxy == nil || now == nil || len(now.deny) == 0 {
			return proxy, err
		}
		addresses, _ := net.DefaultResolver.LookupNetIP(request.Context(), "ip", request.URL.Hostname())
		for _, address := range addresses {
			if err := now.Check(address, now.management); err != nil {
				return nil, err
			}
		}
		return proxy, nil
	}
}

// Guard subjects a transport to the policy.
func Guard(transport *http.Transport) {
	transport.DialContext = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second, Control: Control}).DialContext
	transport.Proxy = Proxy
}
