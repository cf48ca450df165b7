package addons

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"slipway.dev/slipway/internal/controllers/addons/monitor"
	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

func revisionID(release *store.Release) string {
	return fmt.Sprintf("%s revision %d of %s", release.Ref, release.Deployed.Revision, release.Deployed.Inputs)
}

// recordHealth takes in the monitor's reports. The result, if positive, is when the next timeout ends.
func (t Tracker) recordHealth() (requeueAfter time.Duration) {
	record, targets := t.State.Addons, t.targets()
	spec, _ := t.current()
	maps.DeleteFunc(record.Health, func(name string, _ store.AddonHealth) bool { return named(addonsOf(spec), name).Name == "" })
	for _, addon := range addonsOf(spec) {
		report, repairs := t.Background.monitor.Take(addon.Name)
		if len(repairs) > 0 {
			message := fmt.Sprintf("Addon %s has been repaired: %s", addon.Name, conditions.List(repairs, "; "))
			t.Recorder.Event(drivers.Event{Warning: true, Reason: "DriftRepaired", Message: message})
		}
		if report.ID == "" || report.ID != targets[addon.Name].ID {
			continue
		}
		if report.Diverged {
			t.recordDivergence(releases.Find(record, targets[addon.Name].Release))
			continue
		}
		timeout := spec.AddonOptions[addon.Name].EffectiveTimeout()
		health := t.judge(record.Health[addon.Name], report, timeout)
		if record.Health == nil {
			record.Health = map[string]store.AddonHealth{}
		}
		if before := record.Health[addon.Name]; health.State == v1.AddonFailed && (before.State != v1.AddonFailed || before.Of != health.Of) {
			t.Recorder.Event(drivers.Event{Warning: true, Reason: ReasonUnhealthy, Message: "addon " + addon.Name + " is not ready: " + health.Message})
		}
		record.Health[addon.Name] = health
		t.recordVerdict(spec, addon, health)
		if left := health.Since.Add(timeout).Sub(t.Now); left > 0 {
			requeueAfter = min(cmp.Or(requeueAfter, left), left)
		}
	}
	return requeueAfter
}

// judge returns the health that follows from the last one and a report. What cannot be seen stays as it was.
func (t Tracker) judge(last store.AddonHealth, report monitor.Report, timeout time.Duration) store.AddonHealth {
	if last.Of != report.ID {
		last = store.AddonHealth{Of: report.ID, State: v1.AddonProgressing}
	}
	switch {
	case slices.Contains(report.Gone, last.FailedJob):
		last.Message = last.FailedJob.String() + " had failed, and has been deleted"
		return last
	case report.Ready:
		return store.AddonHealth{Of: report.ID, State: v1.AddonReady, WasReady: true}
	case report.Unknown != "" && last.State == v1.AddonProgressing:
		last.Message = t.Mask("its objects cannot be read: " + report.Unknown)
		return last
	case report.Unknown != "":
		return last
	}

	health := store.AddonHealth{Of: report.ID, State: v1.AddonProgressing, WasReady: last.WasReady, Message: report.Message}
	broken := false
	if report.Pod != nil {
		pod := *report.Pod
		pod.Message, pod.Log = t.Mask(pod.Message), t.Mask(pod.Log)
		health.Pod, broken = &pod, pod.Broken
		health.Message += "; " + pod.String()
	}
	health.Message = t.Mask(health.Message)
	if report.Failed {
		health.FailedJob = report.Object
	}
	if broken || !t.NodesUnready {
		health.Since = cmp.Or(last.Since, t.Now.UTC().Truncate(time.Second))
	}
	if timedOut := !health.Since.IsZero() && t.Now.Sub(health.Since) >= timeout; timedOut || report.Failed || last.State == v1.AddonFailed {
		health.State = v1.AddonFailed
	}
	return health
}

// recordVerdict ends the trial of a release's upgrade, if its health decides that.
func (t Tracker) recordVerdict(spec *store.Spec, addon drivers.Addon, health store.AddonHealth) {
	wanted, isChart := releases.WantedOf(spec, addon)
	switch {
	case isChart && health.State == v1.AddonReady:
		t.Recorder.RecordReady(wanted)
	case isChart && health.State == v1.AddonFailed:
		t.Recorder.RecordUnready(wanted, health.Message, health.Pod)
	}
}

func (t Tracker) recordDivergence(release *store.Release) {
	releases.Invalidate(release)
	if release.Failure == nil {
		message := fmt.Sprintf("Release %s has been changed or uninstalled by someone else, and is taken back to the spec", release.Ref)
		t.Recorder.Event(drivers.Event{Warning: true, Reason: "DriftDetected", Message: message})
	}
}

// healthOf returns the health of an add-on. applied is false unless the cluster has the add-on as the spec describes it.
func healthOf(record *store.Addons, spec *store.Spec, addon drivers.Addon) (health store.AddonHealth, applied bool) {
	var id string
	switch wanted, isChart := releases.WantedOf(spec, addon); {
	case isChart && wanted.IsDeployed(record):
		id = revisionID(releases.Find(record, wanted.Ref))
	case !isChart && isApplied(record, addon):
		id = manifestDigest(addon)
	default:
		return store.AddonHealth{}, false
	}
	if health = record.Health[addon.Name]; health.Of != id {
		health = store.AddonHealth{State: v1.AddonProgressing, Message: "its objects are being checked"}
	}
	return health, true
}

// unreadyDependency returns the name of the first add-on that one depends on and that is not Ready, or "".
func unreadyDependency(record *store.Addons, spec *store.Spec, name string) string {
	for _, dependency := range spec.AddonOptions[name].DependsOn {
		if health, _ := healthOf(record, spec, named(spec.Config.Addons, dependency)); health.State != v1.AddonReady {
			return dependency
		}
	}
	return ""
}

// othersProgressing reports whether any add-on but one is on its first way to being Ready.
func othersProgressing(record *store.Addons, spec *store.Spec, name string) bool {
	return slices.ContainsFunc(spec.Config.Addons, func(other drivers.Addon) bool {
		health, applied := healthOf(record, spec, other)
		if other.Name == name || applied {
			return other.Name != name && health.State == v1.AddonProgressing && !health.WasReady
		}
		wanted, isChart := releases.WantedOf(spec, other)
		hasFailed := record.Refusals[other.Name] != "" || isChart && wanted.HasBeenTried(record)
		return !hasFailed && unreadyDependency(record, spec, other.Name) == ""
	})
}
