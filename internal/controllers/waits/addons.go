package waits

import (
	"time"

	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// OfAddon returns the report for an add-on that is not ready yet. stuck is true if it is unlikely to get further by itself. since may be zero.
func OfAddon(addon, reason, message string, since time.Time, stuck bool) Report {
	report := Report{Wait: v1.Wait{Reason: reason, Addon: addon, Message: message, Since: Time(since), Remedy: remedyNone}, Patience: stepPatience}
	if stuck {
		report.Patience, report.Remedy = errorPatience, "Fix what the message names, or correct the add-on."
	}
	return report
}

// OfUnhealthyAddon returns the report for an add-on that has not been ready for longer than its timeout.
func OfUnhealthyAddon(cluster *v1.Cluster, addon, cause string, since time.Time) Report {
	retry := remedy.Command(cluster.Namespace, "retry", cluster.Name)
	return Report{Wait: v1.Wait{
		Reason: "AddonUnhealthy", Addon: addon, Message: "addon " + addon + " is not ready: " + cause, Since: Time(since), NeedsAttention: true,
		Remedy: "Fix the cause, or correct the add-on. If it only needs more time, raise its timeout and run `" + retry + "`.",
	}}
}
