package addons

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// The reasons of the waits for an add-on.
const (
	ReasonProgressing = "AddonProgressing"
	ReasonUnhealthy   = "AddonUnhealthy"
	ReasonBlocked     = "AddonBlocked"
	ReasonChart       = "Chart"
)

// Status is the state of one add-on.
type Status struct {
	v1.AddonStatus
	// Reason is that of the wait for it. It is empty if there is none, or if the Cluster's other waits or its failure explain it.
	Reason string
	// WasReady is true if it is not ready although nothing has been changed.
	WasReady bool
	// Stuck is true if it is unlikely to get further by itself, as when one of its pods cannot run.
	Stuck bool
	// Since is set if a timeout is running or has ended.
	Since time.Time
	// Failure is set if its release has failed.
	Failure *store.Failure
}

// Statuses describes the add-ons of the latest spec, and then those that have left it and are still in the cluster.
func (t Tracker) Statuses(activities map[string]releases.Activity) (statuses []Status) {
	record := t.State.Addons
	current, _ := t.current()
	latest := cmp.Or(t.Desired, current)
	for _, addon := range addonsOf(latest) {
		running := named(addonsOf(current), addon.Name)
		status := Status{AddonStatus: v1.AddonStatus{Name: addon.Name, State: v1.AddonProgressing, Message: "its change has not started yet"}}
		if slices.Equal(Identity([]drivers.Addon{running}), Identity([]drivers.Addon{addon})) {
			status = t.statusOf(current, running, activities[addon.Name])
		} else if health, _ := healthOf(record, cmp.Or(current, latest), running); health.State == v1.AddonFailed {
			status.Message += "; until then: " + health.Message
		}
		wanted, _ := releases.WantedOf(latest, addon)
		statuses = append(statuses, withRelease(status, releases.Find(record, wanted.Ref)))
	}
	for _, release := range releases.Leaving(record, latest) {
		status := withRelease(leavingStatus(release, activities[release.Name]), release)
		// An add-on that has moved to another namespace, or has become a manifest, is not done until its old release is gone.
		if i := slices.IndexFunc(statuses, func(s Status) bool { return s.Name == release.Name }); i < 0 {
			statuses = append(statuses, status)
		} else if statuses[i].State == v1.AddonReady {
			statuses[i] = status
		}
	}
	for i := range statuses {
		statuses[i].Message = t.Mask(statuses[i].Message)
	}
	return statuses
}

func withRelease(status Status, release *store.Release) Status {
	if release == nil {
		return status
	}
	status.Namespace = release.Namespace
	if release.Deployed != nil {
		status.Version, status.Revision = release.Deployed.Version, int32(release.Deployed.Revision)
	}
	return status
}

// statusOf describes an add-on of the spec that the cluster has or is getting.
func (t Tracker) statusOf(spec *store.Spec, addon drivers.Addon, activity releases.Activity) Status {
	record := t.State.Addons
	if health, applied := healthOf(record, spec, addon); applied {
		reason := map[v1.AddonState]string{v1.AddonProgressing: ReasonProgressing, v1.AddonFailed: ReasonUnhealthy}[health.State]
		status := v1.AddonStatus{Name: addon.Name, State: health.State, Message: health.Message}
		return Status{AddonStatus: status, Reason: reason, WasReady: health.WasReady, Stuck: isBroken(health.Pod), Since: health.Since}
	}

	wanted, _ := releases.WantedOf(spec, addon)
	dependency, refusal := unreadyDependency(record, spec, addon.Name), record.Refusals[addon.Name]
	status := busyStatus(addon.Name, activity, "it has not been applied yet")
	switch failure := wanted.Failure(record); {
	case activity.Running:
	case failure != nil:
		return failedStatus(addon.Name, failure)
	case refusal != "":
		status.Reason, status.Message = "", withoutPrefix(addon.Name, refusal)
		if t.State.Failure != nil || record.Failure != nil {
			status.State = v1.AddonFailed
		}
	case dependency != "":
		status.Reason, status.Message = ReasonBlocked, "it waits for addon "+dependency+", which is not Ready"
	case activity.Message == "":
		status.Reason = ""
	}
	return status
}

func leavingStatus(release *store.Release, activity releases.Activity) Status {
	if failure := releases.UninstallFailure(release); failure != nil && !activity.Running {
		return failedStatus(release.Name, failure)
	}
	status := busyStatus(release.Name, activity, "it is to be uninstalled")
	if activity.Message == "" {
		status.Reason = ""
	}
	return status
}

func busyStatus(name string, activity releases.Activity, otherwise string) Status {
	status := Status{Reason: ReasonProgressing, Stuck: activity.Stuck || isBroken(activity.Pod)}
	status.AddonStatus = v1.AddonStatus{Name: name, State: v1.AddonProgressing, Message: cmp.Or(activity.Message, otherwise)}
	if activity.Pod != nil {
		status.Message += "; " + activity.Pod.String()
	}
	if activity.DownloadErr != nil {
		status.Reason, status.Message = ReasonChart, "its chart cannot be downloaded: "+activity.DownloadErr.Error()
	}
	return status
}

func failedStatus(name string, failure *store.Failure) Status {
	return Status{AddonStatus: v1.AddonStatus{Name: name, State: v1.AddonFailed, Message: withoutPrefix(name, failure.Message)}, Failure: failure}
}

// withoutPrefix shortens a message that starts with the add-on's name, for a place where that is known.
func withoutPrefix(name, message string) string {
	return strings.TrimPrefix(message, "addon "+name+": ")
}

func isBroken(pod *workload.PodFault) bool { return pod != nil && pod.Broken }
