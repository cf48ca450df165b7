package releases

import (
	"cmp"
	"errors"
	"time"

	"slipway.dev/slipway/internal/controllers/addons/helmchart"
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/store"
)

const (
	// maxRuns is how many Helm actions one cluster may have at a time, of the child processes that all clusters share.
	maxRuns = 4
	// unreachableRetry is the delay before an action that could not reach its cluster is tried again.
	unreachableRetry = 5 * time.Second
	// orderPatience is how long a chart waits for one that is listed before it, and is being downloaded or applied.
	orderPatience = 30 * time.Second
)

// Step decides, in one reconcile, which downloads and actions start.
type Step struct {
	Recorder
	Worker *Worker
	// Spec is the one whose turn it is. Sources has the charts of the latest spec by the name of the add-on, which may be other ones.
	Spec    *store.Spec
	Sources map[string]Source
	Now     time.Time
	// ClosedWindow names the next maintenance window while none is open. Nothing is upgraded or uninstalled until then.
	ClosedWindow string
	// MayUninstall is true if the spec's manifests are applied, and no newer spec may want a release back.
	MayUninstall bool
	// Blocked reports whether an add-on waits for one that it depends on.
	Blocked func(addon string) bool
	// OthersProgressing reports whether any other add-on is being applied, or is becoming ready.
	OthersProgressing func(addon string) bool
	// Reserved returns helm.Request.Reserved.
	Reserved func() map[string]string

	plan Plan
	// earlier is a chart that later ones wait for, so that each sees the CRDs of those that are listed before it.
	earlier string
}

// Plan is what a Step has decided.
type Plan struct {
	// Activities say, by the name of the add-on, what its release is doing or waiting for.
	Activities map[string]Activity
	// RequeueAfter, if positive, is when time alone makes something due.
	RequeueAfter time.Duration
	starts       []func()
}

// Activity is what a release is doing or waiting for.
type Activity struct {
	// Message is a sentence about the add-on.
	Message string
	Pod     *workload.PodFault
	// Running is true while Helm runs.
	Running bool
	// Stuck is true while Helm cannot read the release.
	Stuck bool
	// DownloadErr is set while its chart cannot be downloaded.
	DownloadErr error
}

// Starts reports whether the plan has actions to start. The records must be stored before that.
func (p Plan) Starts() bool { return len(p.starts) > 0 }

// Start starts the plan's actions.
func (p Plan) Start() {
	for _, start := range p.starts {
		start()
	}
}

// Decide starts the downloads that are due, and returns the actions that are. It marks their releases as unverified.
func (s *Step) Decide() Plan {
	s.plan = Plan{Activities: map[string]Activity{}}
	// An uninstallation may have ended, and taken its record with it, since the release was put back.
	Begin(s.Record, s.Spec)
	downloading := map[helm.Ref]bool{}
	for _, wanted := range WantedBy(s.Spec) {
		release := Find(s.Record, wanted.Ref)
		release.Options = wanted.Options
		if wanted.lastFailure(s.Record) == nil {
			ClearFailure(release)
		}
		downloading[wanted.Ref] = s.advance(release, wanted)
	}
	for _, release := range Leaving(s.Record, s.Spec) {
		s.remove(release)
	}
	for ref := range s.Worker.downloads {
		if !downloading[ref] {
			s.Worker.forgetDownload(ref)
		}
	}
	return s.plan
}

// advance takes a release towards the wanted chart, and reports whether it needs its download.
func (s *Step) advance(release *store.Release, wanted Wanted) (needsDownload bool) {
	if s.follow(release, wanted) {
		// The download that has failed must not be tried again at once.
		return !s.Worker.runs[release.Ref].hasChart
	}
	if release.RollingBack {
		s.rollBack(release)
		return false
	}
	if wanted.IsDeployed(s.Record) || s.backsOff(release, wanted) {
		return false
	}
	source := s.Sources[wanted.Name]
	// Someone may have rolled back a release that is unverified.
	upgrades := release.Deployed != nil && (release.Chart != wanted.Chart || release.Deployed.Revision > 0)
	switch {
	case source.ID != wanted.Chart:
		s.say(release, "a newer spec replaces its chart, or cannot be used")
	case release.Chart != wanted.Chart && s.Blocked(wanted.Name):
	case upgrades && s.ClosedWindow != "":
		s.say(release, "its upgrade waits for "+s.ClosedWindow)
	default:
		return s.downloadAndDeploy(release, wanted, source)
	}
	if release.Deployed != nil {
		s.recover(release, wanted, source)
	}
	return false
}

// follow reports whether an action on a release is still under way, and says what it does. wanted is the zero value for a release that is leaving.
func (s *Step) follow(release *store.Release, wanted Wanted) bool {
	current := s.Worker.runs[release.Ref]
	if current == nil {
		return false
	}
	progress := current.progress.Load()
	// A hook that runs is left to finish, since it may be a migration. One that cannot run must not hold up its correction.
	outdated := current.action != helm.RollBack && current.wanted.Chart != wanted.Chart && progress.Pod != nil && progress.Pod.Broken
	switch failed := current.couldNotRun(); {
	case outdated, failed && current.retryIn(unreachableRetry, s.Now) <= 0:
		current.stop()
		delete(s.Worker.runs, release.Ref)
		return false
	case failed:
		s.plan.Activities[release.Name] = Activity{Message: "Helm cannot run: " + current.err.Error(), Stuck: true}
		s.requeue(current.retryIn(unreachableRetry, s.Now))
	default:
		s.plan.Activities[release.Name] = Activity{Message: progress.Message, Pod: progress.Pod, Running: true}
		if current.action != helm.RollBack {
			release.Pod = progress.Pod
		}
		if progress.Pod == nil || !progress.Pod.Broken {
			s.goFirst(release.Name, current.started)
		}
	}
	return true
}

// goFirst has the later charts wait for one, unless that has taken too long.
func (s *Step) goFirst(addon string, since time.Time) {
	if left := since.Add(orderPatience).Sub(s.Now); left > 0 {
		s.earlier = cmp.Or(s.earlier, addon)
		s.requeue(left)
	}
}

func (s *Step) backsOff(release *store.Release, wanted Wanted) bool {
	if !release.Failure.Blocks(wanted.key(), s.Now) || release.Provisional && !s.OthersProgressing(wanted.Name) {
		return false
	}
	if release.Provisional {
		s.say(release, "it is tried again once the other add-ons are ready, after this error: "+release.Failure.Message)
	}
	s.requeue(release.Failure.NextRetry.Sub(s.Now))
	return true
}

func (s *Step) downloadAndDeploy(release *store.Release, wanted Wanted, source Source) (needsDownload bool) {
	download := s.Worker.download(release.Ref, source, s.Now)
	switch {
	case !download.finished():
		s.plan.Activities[release.Name] = Activity{Message: "its chart is being downloaded", DownloadErr: download.lastErr}
		if download.lastErr == nil {
			s.goFirst(release.Name, download.started)
		}
	case errors.Is(download.err, helmchart.ErrRefused):
		release.Provisional = false
		s.fail(release, wanted.key(), deploymentError(release.Name, helm.Problem{Message: download.err.Error(), Permanent: true}))
		return false
	case download.err != nil:
		s.recover(release, wanted, source)
		s.plan.Activities[release.Name] = Activity{Message: "its chart cannot be downloaded", DownloadErr: download.err}
		s.requeue(download.retryIn(downloadRetry, s.Now))
	case s.earlier != "":
		s.say(release, "it waits for addon "+s.earlier+", which is listed before it")
	case s.deploy(release, wanted, source, download.value):
		s.goFirst(release.Name, s.Now)
		return false
	}
	return true
}

// recover has Helm do what needs no chart, if the release may have been interrupted, or is still to be adopted.
func (s *Step) recover(release *store.Release, wanted Wanted, source Source) {
	if release.Unverified {
		s.deploy(release, wanted, source, helm.Chart{})
	}
}

func (s *Step) deploy(release *store.Release, wanted Wanted, source Source, chart helm.Chart) (starts bool) {
	request := s.request(helm.Deploy, release)
	request.Chart = chart
	if source.ID == wanted.Chart {
		request.Inputs = source.Chart.Inputs
	}
	if previous := request.Previous; previous != nil && release.Chart == wanted.Chart {
		if previous.Revision == 0 && request.Inputs != "" {
			previous.Inputs, previous.Version = request.Inputs, source.Origin.Version
		}
		// A release that was adopted without its inputs must not be upgraded to the chart that it has.
		request.Inputs = previous.Inputs
	}
	purpose := attempt{wanted: wanted, inputs: request.Inputs, hasChart: chart.Archive != nil, amongOthers: s.OthersProgressing(wanted.Name)}
	return s.start(release, request, purpose)
}

func (s *Step) rollBack(release *store.Release) {
	request := s.request(helm.RollBack, release)
	request.Inputs, request.To, request.Cause = release.Deployed.Inputs, release.Good.Number, release.Failure.Message
	s.start(release, request, attempt{})
}

func (s *Step) start(release *store.Release, request helm.Request, purpose attempt) (starts bool) {
	if len(s.Worker.runs)+len(s.plan.starts) >= maxRuns {
		s.say(release, "it waits for other charts")
		return false
	}
	purpose.action, purpose.wasVerified = request.Action, !release.Unverified
	release.Unverified = true
	s.plan.Activities[release.Name] = Activity{Message: startingMessage(request.Action), Running: true}
	s.plan.starts = append(s.plan.starts, func() { s.Worker.start(request, purpose, s.Now) })
	return true
}

func (s *Step) say(release *store.Release, message string) {
	// A release that moves to another namespace has the name of the one that it replaces.
	if _, said := s.plan.Activities[release.Name]; !said {
		s.plan.Activities[release.Name] = Activity{Message: message}
	}
}

func (s *Step) requeue(after time.Duration) {
	if after > 0 && (s.plan.RequeueAfter == 0 || after < s.plan.RequeueAfter) {
		s.plan.RequeueAfter = after
	}
}
