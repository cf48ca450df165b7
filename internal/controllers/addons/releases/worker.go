package releases

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/sys/confined"
)

// downloadRetry is the delay before a chart that could not be downloaded is tried again.
const downloadRetry = 30 * time.Second

// Worker runs the downloads and the Helm actions of one cluster, so that no reconcile blocks on them. It is not safe for concurrent use.
type Worker struct {
	// Life ends all work.
	Life context.Context
	// Client returns the cluster's present client, whose credential may have been renewed.
	Client func() workload.Client
	// Changed is called when some work has ended or made progress. It must not block.
	Changed func()

	downloads map[helm.Ref]*download
	runs      map[helm.Ref]*run
	previews  map[helm.Ref]*job[helm.Result]
}

// download is one try at fetching a chart.
type download struct {
	*job[helm.Chart]
	// lastErr is why the previous try failed.
	lastErr error
}

// run is one Helm action.
type run struct {
	*job[helm.Result]
	attempt
	progress atomic.Pointer[helm.Progress]
	// reported is true once it has got past rendering.
	reported atomic.Bool
}

// attempt is what a run is for.
type attempt struct {
	action helm.Action
	// wanted is the zero value for an uninstallation.
	wanted Wanted
	inputs string
	// hasChart is false of a deployment that only recovers what the cluster has.
	hasChart bool
	// amongOthers is true if other add-ons were being applied when it started.
	amongOthers bool
	// wasVerified is true if the release's record was known to be right until then.
	wasVerified bool
}

// couldNotRun reports whether a run has ended without an outcome, as when the cluster cannot be reached.
func (r *run) couldNotRun() bool {
	return r.finished() && r.err != nil && !errors.Is(r.err, confined.ErrAborted)
}

// Stop ends all work, and forgets it. A release that it interrupts is recovered by the next action.
func (w *Worker) Stop() {
	for _, d := range w.downloads {
		d.stop()
	}
	for _, r := range w.runs {
		r.stop()
	}
	for _, p := range w.previews {
		p.stop()
	}
	w.downloads, w.runs, w.previews = nil, nil, nil
}

// RetryDownloads has the charts that could not be downloaded tried again at once.
func (w *Worker) RetryDownloads() {
	for ref, d := range w.downloads {
		if d.finished() && d.err != nil {
			delete(w.downloads, ref)
		}
	}
}

// download returns the try at a chart, and starts one if it is due.
func (w *Worker) download(ref helm.Ref, source Source, now time.Time) *download {
	var lastErr error
	switch d := w.downloads[ref]; {
	case d == nil:
	case d.key != source.key():
		d.stop()
	case d.finished() && d.err != nil && d.retryIn(downloadRetry, now) <= 0:
		lastErr = d.err
	default:
		return d
	}
	if w.downloads == nil {
		w.downloads = map[helm.Ref]*download{}
	}
	w.downloads[ref] = &download{job: startJob(w.Life, source.key(), now, source.Fetch, w.Changed), lastErr: lastErr}
	return w.downloads[ref]
}

// forgetDownload frees a chart's archive.
func (w *Worker) forgetDownload(ref helm.Ref) {
	if d := w.downloads[ref]; d != nil {
		d.stop()
		delete(w.downloads, ref)
	}
}

func startingMessage(action helm.Action) string {
	return "Helm is about to " + string(action) + " its release"
}

func (w *Worker) start(request helm.Request, purpose attempt, now time.Time) {
	r := &run{attempt: purpose}
	r.progress.Store(&helm.Progress{Message: startingMessage(request.Action)})
	r.job = startJob(w.Life, "", now, func(ctx context.Context) (helm.Result, error) {
		return w.runHelm(ctx, request, func(progress helm.Progress) {
			r.reported.Store(true)
			if !reflect.DeepEqual(r.progress.Swap(&progress), &progress) {
				w.Changed()
			}
		})
	}, w.Changed)
	if w.runs == nil {
		w.runs = map[helm.Ref]*run{}
	}
	w.runs[request.Ref] = r
}

func (w *Worker) runHelm(ctx context.Context, request helm.Request, progress func(helm.Progress)) (helm.Result, error) {
	cluster, err := helm.For(w.Client)
	if err != nil {
		return helm.Result{}, err
	}
	// This spares a child process while the cluster is away.
	if _, err := cluster.Latest(ctx, request.Ref); err != nil {
		return helm.Result{}, err
	}
	return cluster.Run(ctx, request, progress)
}

// Preview returns what a chart is rendered to, or nil while that is not known. It starts the work that finds out, which changes nothing.
func (w *Worker) Preview(request helm.Request, source Source, now time.Time) *helm.Rendered {
	preview, key := w.previews[request.Ref], source.key()
	if preview != nil && preview.key == key {
		if !preview.finished() {
			return nil
		}
		if preview.value.Rendered != nil || preview.retryIn(downloadRetry, now) > 0 {
			return preview.value.Rendered
		}
	}
	preview.stop()
	if w.previews == nil {
		w.previews = map[helm.Ref]*job[helm.Result]{}
	}
	w.previews[request.Ref] = startJob(w.Life, key, now, func(ctx context.Context) (result helm.Result, err error) {
		if request.Chart, err = source.Fetch(ctx); err != nil {
			return result, err
		}
		return w.runHelm(ctx, request, nil)
	}, w.Changed)
	return nil
}

// ForgetPreviews frees what Preview has found.
func (w *Worker) ForgetPreviews() {
	for _, preview := range w.previews {
		preview.stop()
	}
	w.previews = nil
}
