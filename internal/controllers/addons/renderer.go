package addons

import (
	"cmp"
	"context"
	"errors"
	"time"

	"slipway.dev/slipway/internal/controllers/addons/helmchart"
	"slipway.dev/slipway/internal/security/egress"
	"slipway.dev/slipway/internal/text/jsonhash"
)

const (
	// chartTimeout ends a download that has stalled.
	chartTimeout = 10 * time.Minute
	// chartPoll is how long a reconcile waits for the charts that it has started, and how often they are checked after that.
	chartPoll = 500 * time.Millisecond
	// chartRetry is the delay before a chart that could not be fetched is tried again.
	chartRetry = 30 * time.Second
)

// fetchSlots limits the memory that charts take across all clusters: a repository's index may have 64 MiB.
var fetchSlots = make(chan struct{}, 4)

// chart is all that is needed to fetch and render the chart of one add-on.
type chart struct {
	// id is the value of drivers.Addon.Chart.
	id      string
	source  helmchart.Source
	release helmchart.Release
	route   egress.Route
}

// inputs also covers the way to the chart, so that a corrected password or proxy is tried at once.
func (c chart) inputs() jsonhash.Digest {
	route := jsonhash.Of(c.route).Hex(16)
	return jsonhash.Of([]string{c.id, c.release.KubeVersion, c.source.Username, c.source.Password, route})
}

func (c chart) fetchAndRender(ctx context.Context) (manifest string, err error) {
	select {
	case fetchSlots <- struct{}{}:
		defer func() { <-fetchSlots }()
	case <-ctx.Done():
		return "", errors.New("the server is busy with other charts")
	}
	if c.source.Secret == "" {
		transport := c.route.Transport()
		defer transport.CloseIdleConnections()
		c.source.Transport = transport
		if c.release.Archive, err = c.source.Fetch(ctx); err != nil {
			return "", err
		}
	}
	if err := helmchart.Verify(c.release.Archive, c.source.SHA256); err != nil {
		return "", err
	}
	return helmchart.Render(ctx, c.release)
}

// outcome is a chart's manifest, or the reason why there is none and when to look again.
type outcome struct {
	manifest   string
	err        error
	retryAfter time.Duration
}

// Renderer fetches and renders one cluster's charts in the background, so that no reconcile blocks on a repository.
// The zero value is ready to use. It is not safe for concurrent use.
type Renderer struct {
	// jobs are by the name of the add-on.
	jobs map[string]*job
}

// render starts a job for each chart that needs one, and cancels the jobs of all other charts. It returns the outcomes by the name of the add-on.
func (r *Renderer) render(ctx context.Context, charts []chart, now time.Time, retry bool) map[string]outcome {
	jobs := map[string]*job{}
	for _, c := range charts {
		current := r.jobs[c.release.Name]
		switch {
		case current == nil || current.inputs != c.inputs() || retry && current.failed():
			current = start(ctx, c, nil)
		case current.retryIsDue(now):
			current = start(ctx, c, current.err)
		}
		jobs[c.release.Name] = current
	}
	for name, old := range r.jobs {
		if jobs[name] != old {
			old.cancel()
		}
	}

	// Most charts are ready within this time, and are then applied in one step with the rest of their change.
	brief, cancel := context.WithTimeout(ctx, chartPoll)
	defer cancel()
	outcomes := map[string]outcome{}
	for name, current := range jobs {
		if isNew := r.jobs[name] != current; isNew {
			select {
			case <-current.done:
			case <-brief.Done():
			}
		}
		outcomes[name] = current.outcome(now)
	}
	r.jobs = jobs
	return outcomes
}

// job is one try at fetching and rendering a chart.
type job struct {
	inputs jsonhash.Digest
	cancel func()
	// lastErr is why the previous try failed.
	lastErr error
	// retryAt is set when a reconcile first sees that the job has failed.
	retryAt time.Time

	// manifest and err may be read once done is closed.
	done     chan struct{}
	manifest string
	err      error
}

func start(ctx context.Context, c chart, lastErr error) *job {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), chartTimeout)
	j := &job{inputs: c.inputs(), cancel: cancel, lastErr: lastErr, done: make(chan struct{})}
	go func() {
		defer close(j.done)
		defer cancel()
		j.manifest, j.err = c.fetchAndRender(ctx)
	}()
	return j
}

func (j *job) finished() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

func (j *job) failed() bool { return j.finished() && j.err != nil }

func (j *job) retryIsDue(now time.Time) bool { return !j.retryAt.IsZero() && !now.Before(j.retryAt) }

func (j *job) outcome(now time.Time) outcome {
	switch {
	case !j.finished():
		return outcome{err: cmp.Or(j.lastErr, errors.New("it is being fetched and rendered")), retryAfter: chartPoll}
	case j.err == nil, errors.Is(j.err, helmchart.ErrRefused):
		return outcome{manifest: j.manifest, err: j.err}
	case j.retryAt.IsZero():
		j.retryAt = now.Add(chartRetry)
	}
	return outcome{err: j.err, retryAfter: j.retryAt.Sub(now)}
}
