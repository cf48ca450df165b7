package waits

import (
	"cmp"
	"time"

	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

const (
	remedyNone    = "Nothing. Slipway is working on it."
	remedyOverdue = "This step takes longer than it should. Look at what it names, and at the cluster's events."
	remedyRetry   = "Fix the cause, and then retry. Slipway also retries by itself."
)

// Of returns the report for one of the provisioner's own reasons.
func Of(cluster *v1.Cluster, reason, message string) Report {
	report := Report{Wait: v1.Wait{Reason: reason, Message: message}}
	needs := func(text, command string) { report.NeedsAttention, report.Remedy, report.Command = true, text, command }
	retry := remedy.Command(cluster.Namespace, "retry", cluster.Name)
	switch reason {
	case "Configuration":
		needs("Create what is missing, or correct its name in the spec.", "")
	case "Conflict":
		needs("Rename or delete the object that has the name.", "")
	case "StateMissing":
		needs("Restore the Secret from a backup, or restore a snapshot of the cluster.", "")
	case "LastControlPlane":
		needs("Add the control plane to the spec again, or add machines with its roles.", "")
	case "DeletionProtection":
		needs("Set spec.deletionProtection as the message says.", "")
	case "InfrastructureFailed", "MembersFailed", "OperationFailed", "MaintenanceFailed":
		needs(remedyRetry, retry)
	case "RemoveFailed":
		needs("Fix the cause and retry, or abandon the deletion as the message says.", retry)
	case v1.ReasonError:
		report.Patience, report.Remedy = errorPatience, "Fix the cause. Slipway retries by itself."
	case "Driver":
		report.Patience, report.Remedy = errorPatience, "Add the driver or fix its plugin, or correct its name in the spec."
	case "Chart":
		report.Patience, report.Remedy = errorPatience, "See that the server can fetch the chart, or correct the add-on."
	case "AddonMissing":
		report.Patience, report.Remedy = machinePatience, "Install it, or add it to spec.addons."
	case "FinalSnapshot":
		report.Patience, report.Remedy = errorPatience, "Fix the bucket or its credential, or delete the cluster without a last snapshot."
		report.Command = remedy.Command(cluster.Namespace, "delete", "cluster", cluster.Name, "--discard-data")
	case "Handover":
		report.Patience, report.Remedy = machinePatience, "Let the command finish, or run it again."
	case v1.ReasonPoolCapacity:
		report.Patience, report.Remedy = stepPatience, "Nothing while the new machines start. If they do not, correct their pool or undo the edit."
	default:
		report.Patience, report.Step, report.Remedy = stepPatience, true, remedyNone
	}
	return report
}

// OfPause returns the report for a Cluster that a person has paused.
func OfPause(cluster *v1.Cluster) Report {
	wait := v1.Wait{Reason: "Paused", Message: "the cluster is paused, so nothing is changed, repaired or deleted", NeedsAttention: true, Remedy: "End the pause."}
	// One patch ends both kinds of pause.
	patch := `{"spec": {"paused": null}, "metadata": {"annotations": {"` + v1.AnnotationPaused + `": null}}}`
	wait.Command = remedy.Kubectl(cluster.Namespace, "patch", "clusters.slipway.dev", cluster.Name, "--type", "merge", "-p", patch)
	return Report{Wait: wait}
}

// OfHold returns the report for a plan that waits for its approval, or else for a maintenance window.
func OfHold(cluster *v1.Cluster, plan *v1.Plan, approved bool) Report {
	if approved {
		const todo = "Nothing. The change starts when the window opens."
		return Report{Wait: v1.Wait{Reason: "MaintenanceWindow", Message: "the change is held until " + plan.Held, Remedy: todo}}
	}
	return Report{Step: true, Wait: v1.Wait{
		Reason: "Approval", Message: "the change with the plan " + plan.Hash + " is held until it is approved", NeedsAttention: true,
		Remedy: "Read the plan and approve it, or undo the edit.", Command: remedy.Command(cluster.Namespace, "approve", cluster.Name, plan.Hash),
	}}
}

// OfFailure returns the report for a spec that has failed.
func OfFailure(cluster *v1.Cluster, failure *store.Failure) Report {
	wait := v1.Wait{Reason: failure.Reason, Message: failure.Message, NeedsAttention: true}
	retry := remedy.Command(cluster.Namespace, "retry", cluster.Name)
	switch {
	case !failure.NextRetry.IsZero():
		wait.Remedy, wait.Command = "Fix the cause and retry, or change the spec, which is tried at once.", retry
	// A refusal of the spec itself is not stored, has no start, and would only be repeated.
	case !failure.Since.IsZero():
		wait.Remedy = "Correct the spec, or undo the edit. If the fault was not in the spec, fix it and run `" + retry + "`."
	default:
		wait.Remedy = "Correct the spec, or undo the edit."
	}
	if failure.Process != nil {
		wait.Machine = failure.Process.Machine
	}
	return Report{Wait: wait, Step: true}.WithFailure(failure)
}

// WithFailure adds a failure's times, and what the engine has said of it.
func (r Report) WithFailure(failure *store.Failure) Report {
	r.Since, r.NextRetry = Time(failure.Since), Time(failure.NextRetry)
	known := failure.Explanation
	if known == nil {
		return r
	}
	r.Reason, r.Machine = cmp.Or(known.Reason, r.Reason), cmp.Or(known.Machine, r.Machine)
	r.Addon = cmp.Or(known.Addon, r.Addon)
	if known.Remedy != "" {
		r.Remedy, r.Command = known.Remedy, known.Command
	}
	return r
}

// OfProblem returns the report for an unhealthy cluster whose engine gives no typed cause.
func OfProblem(cluster *v1.Cluster, problem string) Report {
	check := remedy.Command(cluster.Namespace, "check", cluster.Name)
	todo := "Fix what the message names. `" + check + "` tests the cluster from where you run it."
	return Report{Patience: errorPatience, Wait: v1.Wait{Reason: "Unhealthy", Message: problem, Remedy: todo}}
}

// OfWarning returns the report for an engine's untyped warning.
func OfWarning(warning string) Report {
	return Report{Wait: v1.Wait{Reason: "Warning", Message: warning, NeedsAttention: true, Remedy: "Fix what the message names. The cluster works meanwhile."}}
}

// OfCertificates returns the warning for certificates in the last twelfth of their lifetime. Their renewal was due long before.
func OfCertificates(cluster *v1.Cluster, expiry time.Time, lifetime time.Duration, now time.Time) (wait v1.Wait, overdue bool) {
	since := expiry.Add(-lifetime / 12)
	return v1.Wait{
		Reason: "CertificatesExpiring", Message: "a node's certificates have not been renewed, and expire at " + expiry.UTC().Format(time.RFC3339),
		Since: Time(since), NeedsAttention: true,
		Remedy: "See that every machine answers, and then renew the certificates.", Command: remedy.Command(cluster.Namespace, "rotate-certs", cluster.Name),
	}, now.After(since)
}
