package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/kube"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"

	"slipway.dev/slipway/internal/kube/workload"
)

// hookPoll is how often a running hook's pods are looked at.
const hookPoll = 2 * time.Second

// hookWaiter reports which hook is running, and finds out why one has failed before Helm deletes it.
type hookWaiter struct {
	kube.Waiter
	session *session
}

func (w hookWaiter) WatchUntilReady(resources kube.ResourceList, timeout time.Duration) error {
	refs := refsOf(resources)
	i := slices.IndexFunc(refs, func(ref workload.ObjectRef) bool { return ref.Kind == "Job" || ref.Kind == "Pod" })
	if i < 0 {
		// Helm waits for no other kind.
		return nil
	}
	hook := refs[i]
	ended := make(chan error, 1)
	go func() { ended <- w.Waiter.WatchUntilReady(resources, timeout) }()
	for pod := (*workload.PodFault)(nil); ; pod = w.faultOf(hook) {
		w.session.report(Progress{Message: "its hook " + hook.String() + " is running", Pod: pod})
		select {
		case err := <-ended:
			// The pod of a Job that has failed may be gone already.
			return w.explain(hook, err, timeout, pod)
		case <-time.After(hookPoll):
		}
	}
}

func (w hookWaiter) faultOf(hook workload.ObjectRef) *workload.PodFault {
	live, err := w.session.cluster.Get(w.session.ctx, hook)
	if err != nil || live == nil {
		return nil
	}
	return w.session.cluster.Readiness(w.session.ctx, live).Pod
}

func (w hookWaiter) explain(hook workload.ObjectRef, err error, timeout time.Duration, lastSeen *workload.PodFault) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%s has not completed within %s", hook, timeout)
	}
	pod := cmp.Or(w.faultOf(hook), lastSeen)
	w.session.hookPod = cmp.Or(w.session.hookPod, pod)
	if pod != nil {
		return fmt.Errorf("%w; %s", err, pod)
	}
	return err
}

// hooksOf lists the hooks that a revision has for some events, in the order in which Helm runs them.
func (s *session) hooksOf(revision *releasev1.Release, events ...releasev1.HookEvent) (hooks []Hook, err error) {
	ordered := slices.SortedStableFunc(slices.Values(revision.Hooks), func(a, b *releasev1.Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Name, b.Name))
	})
	for _, event := range events {
		for _, hook := range ordered {
			if !slices.Contains(hook.Events, event) {
				continue
			}
			objects, err := s.parse(hook.Manifest)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", hook.Path, err)
			}
			for _, object := range objects {
				hooks = append(hooks, Hook{Event: event.String(), Object: workload.RefOf(object)})
			}
		}
	}
	return hooks, nil
}
