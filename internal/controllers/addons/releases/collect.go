package releases

import (
	"errors"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/sys/confined"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// The reasons of a release's failures.
const (
	reasonFailed          = "AddonFailed"
	reasonForeign         = "AddonConflict"
	reasonUninstallFailed = "AddonUninstallFailed"
)

// Recorder writes to the records of releases what has become of them.
type Recorder struct {
	Record *store.Addons
	// NextFailure returns the failure that follows last, which may be nil, with its backoff.
	NextFailure func(last *store.Failure, hash, reason string, cause error) *store.Failure
	Event       func(drivers.Event)
}

// Collect records the outcomes of the actions that have ended. One that could not reach its cluster is left for a Step to try again.
func (r Recorder) Collect(worker *Worker) {
	for _, release := range slices.Clone(r.Record.Releases) {
		ended := worker.runs[release.Ref]
		if ended == nil || !ended.finished() || ended.couldNotRun() {
			continue
		}
		delete(worker.runs, release.Ref)
		result := ended.value
		if ended.err != nil {
			untouched := !ended.reported.Load()
			result.Problem = &helm.Problem{Message: ended.err.Error(), Permanent: untouched && ended.hasChart && errors.Is(ended.err, confined.ErrMemory)}
			release.Unverified = !untouched || !ended.wasVerified
		} else {
			recordDeployed(release, ended.attempt, result)
		}
		for _, event := range result.Events {
			r.Event(event)
		}
		switch ended.action {
		case helm.Deploy:
			r.recordDeployment(release, ended.attempt, result)
		case helm.RollBack:
			r.recordRollback(release, result.Problem)
		case helm.Uninstall:
			r.recordUninstallation(release, result.Problem)
		}
	}
}

func recordDeployed(release *store.Release, purpose attempt, result helm.Result) {
	before, deployed := release.Deployed, result.Deployed
	if deployed == nil && result.Problem != nil && before != nil && before.Revision == 0 {
		// Its objects may still be adopted.
		return
	}
	release.Deployed, release.Unverified = deployed, false
	switch {
	case deployed == nil || deployed.Inputs == "":
		release.Chart, release.Good = "", store.GoodRevision{}
	case purpose.action == helm.Deploy && deployed.Inputs == purpose.inputs:
		release.Chart = purpose.wanted.Chart
	case before != nil && deployed.Inputs == before.Inputs:
	case purpose.action == helm.RollBack:
		release.Chart = release.Good.Chart
	default:
		release.Chart, release.Good = "", store.GoodRevision{}
	}
	if deployed != nil && release.Good.Number > 0 && release.Good.Chart == release.Chart {
		// A rollback creates a revision, and the one that it has returned to may soon leave the history.
		release.Good.Number = deployed.Revision
	}
}

func (r Recorder) recordDeployment(release *store.Release, purpose attempt, result helm.Result) {
	problem := result.Problem
	if problem == nil {
		// The backoff of an upgrade goes on doubling until one has passed its trial.
		if release.Chart == purpose.wanted.Chart && !onTrial(release) {
			ClearFailure(release)
		}
		release.Pod, release.Provisional = nil, false
		return
	}
	firstTry := purpose.wanted.lastFailure(r.Record) == nil
	release.Provisional = firstTry && purpose.amongOthers && !problem.Permanent && !problem.RolledBack
	release.Pod, release.Claims = problem.Pod, nil
	if result.Rendered != nil {
		release.Claims = keysOf(&result.Rendered.Deployed)
	}
	r.fail(release, purpose.wanted.key(), deploymentError(release.Name, *problem))
}

func deploymentError(addon string, problem helm.Problem) error {
	cause := fmt.Errorf("addon %s: %s", addon, problem.Message)
	wait := v1.Wait{Reason: reasonFailed, Addon: addon}
	switch {
	case problem.RolledBack:
		cause = fmt.Errorf("addon %s: the upgrade has failed, and was rolled back: %s", addon, problem.Message)
	case problem.Foreign:
		wait.Reason, wait.Remedy = reasonForeign, "Set chart.takeOver in the add-on to take that over, or give the add-on another name or namespace."
	case problem.Permanent:
		cause = drivers.InvalidConfig(cause)
	}
	return drivers.Explain(cause, wait)
}

func (r Recorder) fail(release *store.Release, key string, cause error) {
	release.Failure = r.NextFailure(release.Failure, key, reasonFailed, cause)
	if !release.Provisional && !release.RollingBack {
		r.Event(drivers.Event{Warning: true, Reason: release.Failure.Reason, Message: release.Failure.Message})
	}
}

func (r Recorder) recordRollback(release *store.Release, problem *helm.Problem) {
	release.RollingBack = false
	if release.Failure == nil {
		return
	}
	outcome := "; it was rolled back"
	if problem != nil {
		outcome = "; " + problem.Message
		Invalidate(release)
	}
	// The backoff starts now. The attempt was counted when the rollback was decided on.
	counted := *release.Failure
	counted.Attempts--
	release.Failure = &counted
	r.fail(release, counted.Hash, drivers.Explain(errors.New(counted.Message+outcome), v1.Wait{Reason: reasonFailed, Addon: release.Name}))
}

func (r Recorder) recordUninstallation(release *store.Release, problem *helm.Problem) {
	if problem == nil {
		r.Record.Releases = slices.DeleteFunc(r.Record.Releases, func(other *store.Release) bool { return other == release })
		return
	}
	release.Pod, release.Provisional = problem.Pod, false
	withoutHooks := fmt.Sprintf("helm uninstall %s --namespace %s --no-hooks", release.Name, release.Namespace)
	wait := v1.Wait{
		Reason: reasonUninstallFailed, Addon: release.Name,
		Remedy: "Fix the cause, or put the add-on back. `" + withoutHooks + "` in the cluster skips its hooks, but also deletes its volume claims.",
	}
	r.fail(release, uninstallKey, drivers.Explain(fmt.Errorf("addon %s cannot be uninstalled: %s", release.Name, problem.Message), wait))
}

// RecordReady records that the deployed revision of a release is ready.
func (r Recorder) RecordReady(wanted Wanted) {
	release := Find(r.Record, wanted.Ref)
	release.Good = store.GoodRevision{Number: release.Deployed.Revision, Chart: release.Chart}
	if release.Chart == wanted.Chart {
		ClearFailure(release)
	}
}

// RecordUnready records that the deployed revision of a release has not become ready in time, and has it rolled back if it is on trial.
func (r Recorder) RecordUnready(wanted Wanted, cause string, pod *workload.PodFault) {
	release := Find(r.Record, wanted.Ref)
	if !onTrial(release) {
		release.Good = store.GoodRevision{}
		return
	}
	if release.Chart != wanted.Chart {
		// A newer chart is about to replace it.
		return
	}
	release.RollingBack, release.Provisional, release.Pod, release.Claims = true, false, pod, keysOf(release.Deployed)
	r.fail(release, wanted.key(), fmt.Errorf("addon %s: the upgrade has not become ready: %s", release.Name, cause))
}
