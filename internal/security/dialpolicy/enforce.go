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

// current is the process's own, so that no client can be built without it. It is nil in commands and agents.
var current atomic.Pointer[enforced]

// Enforce puts the policy of the environment in force, and keeps the management cluster's
// ranges current until ctx ends. What it returns lifts the policy.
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
				logrus.WithError(err).Warn("The dial policy keeps the ranges that it last saw")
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

// Proxy is the http.Transport.Proxy that goes with Control. Behind the environment's proxy, Control sees
// only that, so the request's host is judged here. A name that only the proxy can resolve is the proxy's to judge.
func Proxy(request *http.Request) (*url.URL, error) {
	return Through(fromEnvironment())(request)
}

// fromEnvironment chooses as the Kubernetes clients do.
var fromEnvironment = sync.OnceValue(func() func(*http.Request) (*url.URL, error) {
	return utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
})

// Through is Proxy for another choice of proxy than the environment's.
func Through(choose func(*http.Request) (*url.URL, error)) func(*http.Request) (*url.URL, error) {
	return func(request *http.Request) (*url.URL, error) { return judgeProxied(request, choose) }
}

func judgeProxied(request *http.Request, choose func(*http.Request) (*url.URL, error)) (*url.URL, error) {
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

// Guard puts a transport under the policy.
func Guard(transport *http.Transport) {
	transport.DialContext = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second, Control: Control}).DialContext
	transport.Proxy = Proxy
}
