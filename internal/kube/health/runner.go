package health

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// monitorEvery is how often an idle cluster is probed.
	monitorEvery = 2 * time.Minute
	// monitorJitter spreads the probes of a server's clusters.
	monitorJitter = 0.25
	// monitorFailures is how many consecutive probes a check must fail before it is reported. That outlasts a leader election.
	monitorFailures = 3
	// runWait is how long Run waits for a probe, which is enough for most passing probes.
	runWait = time.Second
	// keptFor is how long the report of a step's probe is kept for that step to collect.
	keptFor = 10 * time.Second
)

// Runner runs one cluster's probes in the background, one at a time, and remembers which checks keep failing.
type Runner struct {
	mu      sync.Mutex
	current *job
	streaks map[Check]streak
	// due is when the next periodic probe is due. processes identifies the control plane processes at the time of the last one.
	due       time.Time
	processes string
}

// streak counts the consecutive probes in which a check has failed.
type streak struct {
	count int
	// unknowns counts the inconclusive probes since the last failure.
	unknowns int
	detail   string
}

// job is a probe that has been started.
type job struct {
	// step is empty for a periodic probe.
	step   string
	cancel context.CancelFunc
	done   chan struct{}
	// These two are set before done is closed.
	report Report
	ended  time.Time
}

func (j *job) running() bool {
	select {
	case <-j.done:
		return false
	default:
		return true
	}
}

// Failure is a check that keeps failing.
type Failure struct {
	Check  Check  `json:"check"`
	Detail string `json:"detail,omitempty"`
}

// NewRunner returns a Runner that treats the given checks as failing until a probe shows otherwise.
func NewRunner(failing []Failure) *Runner {
	r := &Runner{streaks: map[Check]streak{}}
	for _, failure := range failing {
		r.streaks[failure.Check] = streak{count: monitorFailures, detail: failure.Detail}
	}
	return r
}

// start cancels the current job, and starts the next once that has cleaned up. The caller must hold the lock.
func (r *Runner) start(ctx context.Context, step string, work func(context.Context) Report) *job {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	last, next := r.current, &job{step: step, cancel: cancel, done: make(chan struct{})}
	r.current = next
	if last != nil {
		last.cancel()
	}
	go func() {
		defer close(next.done)
		defer cancel()
		if last != nil {
			<-last.done
		}
		next.report = work(ctx)
		next.ended = time.Now()
	}()
	return next
}

// probe runs one probe and counts its failures. unconfirmed is true if a check has failed, but not yet often enough to report.
func (r *Runner) probe(ctx context.Context, cluster Cluster, request Request) (report Report, unconfirmed bool) {
	report = cluster.Probe(ctx, request)
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() != nil {
		return report, false
	}
	for check, finding := range report {
		// An inconclusive probe is not a recovery. But a failure that can no longer be observed must not be reported forever.
		last, failing := r.streaks[check]
		if failing && finding.Outcome == Unknown && last.unknowns+1 < monitorFailures {
			last.unknowns++
			r.streaks[check] = last
			continue
		}
		if finding.Outcome != Failed {
			delete(r.streaks, check)
			continue
		}
		r.streaks[check] = streak{count: r.streaks[check].count + 1, detail: finding.Detail}
		unconfirmed = unconfirmed || r.streaks[check].count < monitorFailures
	}
	return report, unconfirmed
}

// Run starts the probe for a step of a change unless it is running, waits for it briefly, and returns its report once.
func (r *Runner) Run(ctx context.Context, step string, cluster Cluster, request Request) (report Report, done bool) {
	r.mu.Lock()
	j := r.current
	if j == nil || j.step != step {
		j = r.start(ctx, step, func(ctx context.Context) Report {
			report, _ := r.probe(ctx, cluster, request)
			return report
		})
	}
	r.mu.Unlock()
	select {
	case <-j.done:
	case <-time.After(runWait):
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A failed step may probe again, and a periodic probe must not run in between.
	j.step, j.ended = "collected", time.Now()
	return j.report, true
}

// Stop cancels a step's probe, or stops waiting for its next one. If that leaves objects behind, a periodic probe follows to clean up.
func (r *Runner) Stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if j := r.current; j != nil && j.step != "" {
		if j.running() {
			r.due = time.Time{}
		}
		j.cancel()
		j.step = ""
	}
}

// Close cancels any running probe.
func (r *Runner) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != nil {
		r.current.cancel()
	}
}

// Failing returns the given checks that keep failing.
func (r *Runner) Failing(checks ...Check) (failures []Failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, check := range checks {
		if streak := r.streaks[check]; streak.count >= monitorFailures {
			failures = append(failures, Failure{Check: check, Detail: streak.detail})
		}
	}
	return failures
}

// Monitor starts a periodic probe if one is due, if a check has failed, or if processes has changed.
// processes identifies the running control plane processes. Monitor never blocks.
func (r *Runner) Monitor(ctx context.Context, now time.Time, processes string, cluster Cluster, request Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	failing := slices.ContainsFunc(request.Checks, func(check Check) bool { return r.streaks[check].count > 0 })
	due := failing || !now.Before(r.due) || processes != r.processes
	j := r.current
	busy := j != nil && (j.running() || j.step != "" && time.Since(j.ended) < keptFor)
	if busy || !due {
		return
	}
	r.due = now.Add(wait.Jitter(monitorEvery, monitorJitter))
	r.processes = processes
	r.start(ctx, "", func(ctx context.Context) Report {
		for {
			if report, unconfirmed := r.probe(ctx, cluster, request); !unconfirmed {
				return report
			}
		}
	})
}
