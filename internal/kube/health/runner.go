package health

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// monitorEvery is how often a cluster in which nothing happens is probed.
	monitorEvery = 2 * time.Minute
	// monitorJitter spreads the probes of a server's clusters.
	monitorJitter = 0.25
	// monitorFailures is how many probes in a row a check must fail before that is reported. It outlasts a change of leader.
	monitorFailures = 3
	// moment is how long a step waits for a probe, which is enough for most that pass.
	moment = time.Second
	// keptFor is how long the report of a step's probe waits for that step to come back.
	keptFor = 10 * time.Second
)

// Runner runs one cluster's probes in the background, one at a time, and remembers which checks keep failing.
type Runner struct {
	mu      sync.Mutex
	current *job
	streaks map[Check]streak
	// due is when the next routine probe is, and processes what ran at the last.
	due       time.Time
	processes string
}

// streak counts the probes in a row that a check has failed.
type streak struct {
	count int
	// unknowns counts the probes since that could not tell.
	unknowns int
	detail   string
}

// job is a probe that has been started.
type job struct {
	// step is empty for a routine probe.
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

// NewRunner returns a Runner that takes some checks for failing until a probe shows otherwise.
func NewRunner(failing []Failure) *Runner {
	r := &Runner{streaks: map[Check]streak{}}
	for _, failure := range failing {
		r.streaks[failure.Check] = streak{count: monitorFailures, detail: failure.Detail}
	}
	return r
}

// start ends the present job, and has the next begin once that has cleaned up. It needs the lock.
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

// probe runs one probe and counts its failures. It reports whether one of them is too new to be believed.
func (r *Runner) probe(ctx context.Context, cluster Cluster, request Request) (report Report, doubtful bool) {
	report = cluster.Probe(ctx, request)
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() != nil {
		return report, false
	}
	for check, finding := range report {
		// A probe that cannot tell is no recovery, but a failure that can never be seen again must not stand for ever.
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
		doubtful = doubtful || r.streaks[check].count < monitorFailures
	}
	return report, doubtful
}

// Run returns the report of a probe for a step of a change, once. It starts the probe unless that runs, and waits only a moment for it.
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
	case <-time.After(moment):
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A step that has failed may probe again, and a routine probe must not come between.
	j.step, j.ended = "collected", time.Now()
	return j.report, true
}

// Stop ends a step's probe, or the wait for its next, and has a routine probe follow if anything is left to clean up.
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

// Close ends any probe.
func (r *Runner) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != nil {
		r.current.cancel()
	}
}

// Failing returns those of some checks that keep failing.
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

// Monitor starts a routine probe if one is due, if a check has failed, or if processes, which identifies
// those of the control plane, has changed. It never waits.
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
	r.due, r.processes = now.Add(wait.Jitter(monitorEvery, monitorJitter)), processes
	r.start(ctx, "", func(ctx context.Context) Report {
		for {
			if report, doubtful := r.probe(ctx, cluster, request); !doubtful {
				return report
			}
		}
	})
}
