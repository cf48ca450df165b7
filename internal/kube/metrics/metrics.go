// Package metrics holds the registry that the server offers to Prometheus.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Registry has Slipway's own metrics and the process's. It is not Prometheus's
// default one, which the etcd library fills.
var Registry = prometheus.NewRegistry()

var passes = promauto.With(Registry).NewHistogramVec(prometheus.HistogramOpts{
	Name:    "slipway_controller_pass_seconds",
	Help:    "How long one pass of a controller over one object took.",
	Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
}, []string{"controller", "result"})

// DriverChanges counts the calls of Create and Update. A restart or an idle fleet makes none.
var DriverChanges = promauto.With(Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "slipway_driver_changes_total",
	Help: "Calls of a driver's Create or Update.",
}, []string{"driver"})

func init() {
	Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}

// ObservePass records one pass of a controller.
func ObservePass(controller string, took time.Duration, err error) {
	result := "ok"
	if err != nil {
		result = "error"
	}
	passes.WithLabelValues(controller, result).Observe(took.Seconds())
}
