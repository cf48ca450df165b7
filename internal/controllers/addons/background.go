package addons

import (
	"context"
	"sync/atomic"

	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/controllers/addons/monitor"
	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/kube/workload"
)

// Background is the work on one cluster's add-ons that goes on between reconciles. Only reconciles may call it. The zero value has none.
type Background struct {
	client  atomic.Pointer[workload.Client]
	options monitor.Options
	worker  releases.Worker
	monitor monitor.Monitor
}

// Connect gives the work its present client. life ends the work, and changed is called when a reconcile has something to record.
func (b *Background) Connect(life context.Context, client workload.Client, clock clock.PassiveClock, changed func()) {
	if b.client.Swap(&client) != nil {
		return
	}
	b.options = monitor.Options{Client: func() workload.Client { return *b.client.Load() }, Clock: clock, Changed: changed}
	b.worker = releases.Worker{Life: life, Client: b.options.Client, Changed: changed}
}

func (b *Background) connected() bool { return b.client.Load() != nil }

// Stop ends all work. When it returns, nothing more is written to the cluster.
func (b *Background) Stop() {
	b.monitor.Stop()
	b.worker.Stop()
}

// RetryDownloads has the charts that could not be downloaded tried again at once.
func (b *Background) RetryDownloads() { b.worker.RetryDownloads() }

// ForgetPlans frees what PlanHeld has rendered.
func (b *Background) ForgetPlans() { b.worker.ForgetPreviews() }
