package status

import (
	"cmp"
	"slices"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/controllers/waits"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// Addons is what a reconcile has found of a cluster's add-ons.
type Addons struct {
	Statuses []v1.AddonStatus
	// Problem names the first add-on that is applied and has not become ready, or has not stayed so. It makes the cluster Degraded.
	Problem string
	// Reports are about the add-ons that hold up no change.
	Reports []waits.Report
}

// OfAddons turns the states of add-ons into findings, and into waits for those that are on their way.
func OfAddons(cluster *v1.Cluster, statuses []addons.Status) (found *Addons, out scope.Outcome) {
	found = &Addons{}
	someFailed := slices.ContainsFunc(statuses, func(s addons.Status) bool { return s.State == v1.AddonFailed })
	for _, addon := range statuses {
		found.Statuses = append(found.Statuses, addon.AddonStatus)
		what := "addon " + addon.Name + ": " + addon.Message
		report := waits.OfAddon(addon.Name, addon.Reason, "waiting for "+what, addon.Since, addon.Stuck)
		switch {
		case addon.Failure != nil:
			found.Reports = append(found.Reports, waits.OfFailure(cluster, addon.Failure))
		case addon.Reason == "":
		case addon.State == v1.AddonFailed:
			report = waits.OfUnhealthyAddon(cluster, addon.Name, addon.Message, addon.Since)
			found.Problem = cmp.Or(found.Problem, report.Message)
			found.Reports = append(found.Reports, report)
		case addon.WasReady, addon.Reason == addons.ReasonBlocked && someFailed:
			// A pod that restarts is no change to the cluster, and nothing will come of waiting for an add-on that has failed.
			found.Reports = append(found.Reports, report)
		case addon.Reason == addons.ReasonChart:
			report = waits.Of(cluster, addon.Reason, report.Message)
			report.Addon = addon.Name
			fallthrough
		default:
			out.Waits = append(out.Waits, scope.Wait{Reason: addon.Reason, What: what, Report: &report})
		}
	}
	return found, out
}
