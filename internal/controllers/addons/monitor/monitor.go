// Package monitor checks the objects of a cluster's add-ons in the background. It reports whether they are ready, and repairs their drift.
package monitor

import (
	"context"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
)

const (
	// period is how often every object is checked, so that drift is repaired within a minute.
	period = 30 * time.Second
	// shortestPause is how soon an object that is not ready is checked again. The pause grows with the time for which that has lasted.
	shortestPause = 500 * time.Millisecond
	// confirmAfter is how long an add-on that was not ready must stay ready, since a container is ready for a moment before it crashes.
	confirmAfter = 2 * time.Second
)

// Target is an add-on that is applied.
type Target struct {
	// ID identifies the objects.
	ID      string
	Objects func() ([]*unstructured.Unstructured, error)
	// Release is the zero value for a manifest. Otherwise the objects are those of its revision with the number Revision.
	Release  helm.Ref
	Revision int
}

// Report is the outcome of the latest check of a Target.
type Report struct {
	ID string
	// Readiness is that of the object which is furthest from being ready, and its message names that object.
	workload.Readiness
	Object workload.ObjectRef
	// Gone are the objects that run once and have been deleted. They count as ready.
	Gone []workload.ObjectRef
	// Unknown says why the objects could not be read. Nothing else is known then.
	Unknown string
	// Diverged is true if the release has another revision than the target's, or none. Its objects are left alone then.
	Diverged bool
}

// Options are what the checks of one cluster work with.
type Options struct {
	// Client returns the cluster's present client, whose credential may have been renewed.
	Client func() workload.Client
	Clock  clock.PassiveClock
	// Changed is called when there is a new report, or a repair. It must not block.
	Changed func()
}

// Monitor watches the add-ons of one cluster. The zero value watches none. It is not safe for concurrent use.
type Monitor struct {
	// watchers are by the name of the add-on.
	watchers map[string]*watcher
}

// Watch watches these targets until ctx ends. When it returns, no other target is being repaired any more.
func (m *Monitor) Watch(ctx context.Context, options Options, targets map[string]Target) {
	for name, w := range m.watchers {
		if targets[name].ID != w.target.ID {
			w.stop()
			delete(m.watchers, name)
		}
	}
	if m.watchers == nil {
		m.watchers = map[string]*watcher{}
	}
	for name, target := range targets {
		if w := m.watchers[name]; w != nil {
			w.wake()
		} else {
			m.watchers[name] = watch(ctx, options, target)
		}
	}
}

// Stop stops watching.
func (m *Monitor) Stop() { m.Watch(context.Background(), Options{}, nil) }

// Take returns an add-on's latest report, which has no ID if there is none, and the repairs that have been made since the last call.
func (m *Monitor) Take(name string) (report Report, repairs []string) {
	w := m.watchers[name]
	if w == nil {
		return Report{}, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	repairs, w.repairs = w.repairs, nil
	return w.report, repairs
}

// watcher is the goroutine that checks one target.
type watcher struct {
	Options
	target Target
	stop   func()
	// woken has the goroutine look at the clock, which may have jumped.
	woken chan struct{}

	mu      sync.Mutex
	report  Report
	repairs []string
}

func watch(ctx context.Context, options Options, target Target) *watcher {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	w := &watcher{Options: options, target: target, woken: make(chan struct{}, 1)}
	w.stop = func() {
		cancel()
		running.Wait()
	}
	running.Go(func() { w.run(ctx) })
	return w
}

func (w *watcher) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

func (w *watcher) run(ctx context.Context) {
	checks := checker{target: w.target}
	var lastFull, unreadySince time.Time
	for {
		full := w.Clock.Since(lastFull) >= period
		if full {
			lastFull = w.Clock.Now()
		}
		report, repairs := checks.run(ctx, w.Client(), full)
		if ctx.Err() != nil {
			return
		}
		pause := period - w.Clock.Since(lastFull)
		switch {
		case report.Ready && checks.awaitsConfirmation():
			report, pause = w.latest(), confirmAfter
		case report.Ready, report.Diverged:
			unreadySince = time.Time{}
		case unreadySince.IsZero():
			unreadySince, pause = time.Now(), shortestPause
		default:
			pause = min(pause, max(shortestPause, time.Since(unreadySince)/10))
		}
		w.publish(report, repairs)
		if !w.sleep(ctx, pause, lastFull) {
			return
		}
	}
}

// sleep returns after a pause, or once the next full check is due. It is false if ctx has ended.
func (w *watcher) sleep(ctx context.Context, pause time.Duration, lastFull time.Time) bool {
	for over := time.After(pause); w.Clock.Since(lastFull) < period; {
		select {
		case <-ctx.Done():
			return false
		case <-over:
			return true
		case <-w.woken:
		}
	}
	return true
}

func (w *watcher) latest() Report {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.report
}

func (w *watcher) publish(report Report, repairs []string) {
	w.mu.Lock()
	changed := len(repairs) > 0 || !reflect.DeepEqual(report, w.report)
	w.report, w.repairs = report, append(w.repairs, repairs...)
	w.mu.Unlock()
	if changed {
		w.Changed()
	}
}
