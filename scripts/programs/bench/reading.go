package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"

	"slipway.dev/slipway/internal/server/embedded"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// reading holds the counters of a server and its management plane at one time.
type reading struct {
	at time.Time
	// writes counts every write request, including rejected ones, except those to a Lease. clusterWrites also excludes the CRDs and policies
	// that a server applies when it starts.
	writes, clusterWrites float64
	bytes                 float64
	// seconds is the CPU time of each process.
	seconds map[string]float64
}

func sum(families map[string]*dto.MetricFamily, name string, counts func(labels map[string]string) bool) (total float64) {
	for _, metric := range families[name].GetMetric() {
		labels := map[string]string{}
		for _, label := range metric.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		if counts == nil || counts(labels) {
			total += metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
		}
	}
	return total
}

func usage(pid int) (seconds, residentBytes float64, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0, err
	}
	stat, err := process.Stat()
	return stat.CPUTime(), float64(stat.ResidentMemory()), err
}

func parseMetrics(text []byte, err error) (map[string]*dto.MetricFamily, error) {
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(text))
}

// read sends no request to the server, because that would itself use the server's CPU time and memory.
func (p *plane) read(ctx context.Context, s *server) (r reading, err error) {
	r.at, r.seconds = time.Now(), map[string]float64{}
	r.seconds[embedded.Server], r.bytes, err = usage(s.cmd.Process.Pid)
	for _, process := range p.attended.Processes() {
		seconds, _, usageErr := usage(process.PID)
		r.seconds[process.Name], err = seconds, errors.Join(err, usageErr)
	}
	api, apiErr := parseMetrics(p.Kube.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx))
	writes := func(labels map[string]string) bool {
		return labels["resource"] != "leases" && slices.Contains([]string{"POST", "PUT", "PATCH", "APPLY", "DELETE"}, labels["verb"])
	}
	r.writes = sum(api, "apiserver_request_total", writes)
	r.clusterWrites = sum(api, "apiserver_request_total", func(labels map[string]string) bool {
		return writes(labels) && (labels["group"] == "" || labels["group"] == v1.GroupVersion.Group)
	})
	return r, errors.Join(err, apiErr)
}

// readAtRest waits until the writes have stopped, so that the last events and statuses are counted.
func (p *plane) readAtRest(ctx context.Context, s *server) (reading, error) {
	last, err := p.read(ctx, s)
	for err == nil {
		var now reading
		if err = pause(ctx, 1500*time.Millisecond); err == nil {
			now, err = p.read(ctx, s)
		}
		if err == nil && now.writes == last.writes {
			return last, nil
		}
		last = now
	}
	return last, err
}

// liveHeap triggers a garbage collection in the server, and returns the size of the live heap. It saves the heap profile, if profiles were
// requested.
func (p *plane) liveHeap(ctx context.Context, s *server, name string) (float64, error) {
	profile, err := s.get(ctx, "/debug/pprof/heap?gc=1")
	if err == nil && p.profiles != "" {
		err = os.WriteFile(filepath.Join(p.profiles, name+".heap.pprof"), profile, 0o644)
	}
	own, metricsErr := parseMetrics(s.get(ctx, "/metrics"))
	// The next collection is due at twice the live heap after the last one. Unlike the heap's size, that figure has not grown since.
	return sum(own, "go_memstats_next_gc_bytes", nil) / (1 + sum(own, "go_gc_gogc_percent", nil)/100), errors.Join(err, metricsErr)
}

// driverChanges counts the server's calls of Create and Update.
func (s *server) driverChanges(ctx context.Context) (float64, error) {
	own, err := parseMetrics(s.get(ctx, "/metrics"))
	return sum(own, "slipway_driver_changes_total", nil), err
}
