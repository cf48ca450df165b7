// Package leader elects one of several servers with a Lease, and ends its term as soon as it may no longer hold the Lease.
package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/utils/ptr"
)

const leaseName = "slipway"

// These are values for the lease duration, which is how long the other servers wait after a leader has died.
const (
	DefaultDuration  = 30 * time.Second
	ShortestDuration = 3 * time.Second
)

// ErrLost ends a term that the server did not end itself.
var ErrLost = errors.New("lost the leader's lease")

// Candidate is one server.
type Candidate struct {
	Kube      kubernetes.Interface
	Namespace string
	// Name is unique among the servers that run.
	Name string
	// Address is the IP address at which the others reach it, or empty.
	Address  string
	Duration time.Duration
}

// Address returns where the leader is reached, or "" if none leads or it gives no address.
func Address(ctx context.Context, kube kubernetes.Interface, namespace string) (string, error) {
	lease, err := kube.CoordinationV1().Leases(namespace).Get(ctx, leaseName, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return addressIn(ptr.Deref(lease.Spec.HolderIdentity, "")), nil
}

func addressIn(identity string) string {
	_, address, _ := strings.Cut(identity, "@")
	return address
}

// fenced ends the term when the last renewal is too old. client-go's elector does so only after it has tried
// to release the Lease, which may hang until long after another server has taken over.
type fenced struct {
	resourcelock.Interface
	valid  time.Duration
	expire func()
	mu     sync.Mutex
	timer  *time.Timer
}

func (f *fenced) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return f.renew(func() error { return f.Interface.Create(ctx, record) })
}

func (f *fenced) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return f.renew(func() error { return f.Interface.Update(ctx, record) })
}

func (f *fenced) renew(write func() error) error {
	until := time.Now().Add(f.valid)
	if err := write(); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer != nil {
		f.timer.Stop()
	}
	f.timer = time.AfterFunc(time.Until(until), f.expire)
	return nil
}

// Run calls standBy until this server leads, and then lead until ctx ends or the Lease is lost.
// standBy receives a function that returns the leader's address. The Lease is released only after lead has returned.
func (c Candidate) Run(ctx context.Context, standBy func(ctx context.Context, leader func() string), lead func(context.Context) error) error {
	identity, duration := strings.TrimSuffix(c.Name+"@"+c.Address, "@"), cmp.Or(c.Duration, DefaultDuration)
	term, end := context.WithCancelCause(ctx)
	defer end(nil)
	// A leader that cannot renew stops well before another may take over.
	lock := &fenced{valid: duration * 2 / 3, Interface: &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: leaseName},
		Client:    c.Kube.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}}
	lock.expire = func() { end(fmt.Errorf("%w: it was not renewed for %s", ErrLost, lock.valid)) }
	elected := make(chan struct{})
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: duration, RenewDeadline: lock.valid, RetryPeriod: min(duration/15, 2*time.Second), ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(elected) }, OnStoppedLeading: func() { end(ErrLost) }},
	})
	if err != nil {
		return err
	}
	var running, standing sync.WaitGroup
	defer running.Wait()
	electing, resign := context.WithCancel(context.WithoutCancel(ctx))
	defer resign()
	running.Go(func() { elector.Run(electing) })

	waiting, stopWaiting := context.WithCancel(term)
	standing.Go(func() {
		standBy(waiting, func() string {
			if address := addressIn(elector.GetLeader()); address != c.Address {
				return address
			}
			return ""
		})
	})
	select {
	case <-term.Done():
	case <-elected:
	}
	stopWaiting()
	if standing.Wait(); term.Err() == nil {
		go c.watch(term, identity, end)
		err = lead(term)
	}
	if err != nil || ctx.Err() != nil {
		return err
	}
	return context.Cause(term)
}

// watch ends the term as soon as the Lease names another holder. The elector would notice only at its renew deadline.
func (c Candidate) watch(ctx context.Context, identity string, end context.CancelCauseFunc) {
	leases := c.Kube.CoordinationV1().Leases(c.Namespace)
	const own = "metadata.name=" + leaseName
	_, _ = watchtools.UntilWithSync(ctx, &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			// A cached answer could be from before the election.
			return leases.List(ctx, metav1.ListOptions{FieldSelector: own})
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = own
			return leases.Watch(ctx, options)
		},
	}, &coordinationv1.Lease{}, nil, func(event watch.Event) (bool, error) {
		lease, ok := event.Object.(*coordinationv1.Lease)
		switch {
		case event.Type == watch.Deleted:
			end(fmt.Errorf("%w: it was deleted", ErrLost))
		case ok && ptr.Deref(lease.Spec.HolderIdentity, "") != identity:
			end(fmt.Errorf("%w: it names %q", ErrLost, ptr.Deref(lease.Spec.HolderIdentity, "")))
		}
		return false, nil
	})
}
