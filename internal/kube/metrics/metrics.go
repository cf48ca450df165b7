// Package metrics holds the server's Prometheus registry and its cluster metrics.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Registry holds Slipway's metrics and the process metrics. It is separate from Prometheus's default registry,
// which the etcd library fills with its own.
var Registry = prometheus.NewRegistry()

var reconcileSeconds = promauto.With(Registry).NewHistogramVec(prometheus.HistogramOpts{
	Name:    "slipway_controller_pass_seconds",
	Help:    "How long one reconcile of one object took.",
	Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
}, []string{"controller", "result"})

// DriverChanges counts calls to a driver's Create and Update. Neither a restart nor an idle fleet causes any.
var DriverChanges = promauto.With(Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "slipway_driver_changes_total",
	Help: "Calls of a driver's Create or Update.",
}, []string{"driver"})

func init() {
	Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}

// ObserveReconcile records the duration and outcome of one reconcile.
func ObserveReconcile(controller string, took time.Duration, err error) {
	result := "ok"
	if err != nil {
		result = "error"
	}
	reconcileSeconds.WithLabelValues(controller, result).Observe(took.Seconds())
}
