package status

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/provisioner/topology"
)

// reportWaits sets status.waits and the condition NeedsAttention.
func (r Reporter) reportWaits() (recheck time.Duration) {
	s, status := r.Scope, &r.Scope.Cluster.Status
	reports := r.collectReports()
	for i := range reports {
		reports[i].Message = s.Redactor.Text(reports[i].Message)
		reports[i].Remedy = s.Redactor.Text(reports[i].Remedy)
		// Slipway's own commands hold only names, and must work when pasted even if a credential has such a name in it.
		if _, plugin := r.Found.Spec.Engine.(drivers.Forwarder); plugin {
			reports[i].Command = s.Redactor.Text(reports[i].Command)
		}
	}
	status.Waits, recheck = waits.Merge(reports, r.Recent.Recall(status.Waits, s.Now), s.Now)
	if len(status.Waits) == 0 || !status.Waits[0].NeedsAttention {
		conditions.Set(&status.Conditions, s.Cluster.Generation, v1.ConditionNeedsAttention, false, "NothingToDo", "")
		return recheck
	}
	first := status.Waits[0]
	conditions.Set(&status.Conditions, s.Cluster.Generation, v1.ConditionNeedsAttention, true, first.Reason, first.Message)
	status.Message = cmp.Or(status.Message, first.Message)
	return recheck
}

// collectReports lists all that the cluster waits for, the likelier root causes first.
func (r Reporter) collectReports() []waits.Report {
	s, own := r.Scope, r.Found.Outcome.Waits
	var causes, steps []waits.Report
	for _, w := range own {
		if report := describe(s.Cluster, w); report.NeedsAttention {
			causes = append(causes, report)
		} else {
			steps = append(steps, report)
		}
	}
	if r.Found.Paused && len(own) == 0 {
		return []waits.Report{waits.OfPause(s.Cluster)}
	}
	if r.Found.Paused {
		return slices.Concat(causes, steps)
	}

	machines := s.Machines()
	outside := reportsOutsideEngine(s, machines)
	if s.Cluster.DeletionTimestamp != nil || s.State == nil {
		return slices.Concat(causes, outside, steps)
	}
	seen, failure := r.Found.Health.Observation, r.Found.Spec.Failure(s.State)
	problems, warnings := reportsOfObservation(seen)
	if len(own) > 0 || failure != nil {
		problems = append(problems, waits.FromEngine(r.Engine.Waits)...)
	} else {
		warnings = append(warnings, waits.Warnings(r.Engine.Waits)...)
	}
	warnings = append(warnings, waits.Warnings(r.ownWarnings())...)
	// What a Machine's driver says, such as that the instance is stopped, is the cause of what the engine sees there.
	problems = slices.DeleteFunc(problems, func(problem waits.Report) bool { return mentions(outside, problem.Machine) })

	var explained []waits.Report
	if failure != nil {
		explained = append(explained, waits.OfFailure(s.Cluster, failure))
	}
	explained = slices.Concat(explained, outside, problems)
	explained = append(explained, r.reportsOfMembers(machines, explained)...)
	if seen != nil && seen.Problem != "" && len(seen.Waits) == 0 && seen.WaitingFor == "" && s.State.Settled {
		explained = append(explained, waits.OfProblem(s.Cluster, seen.Problem))
	}
	if r.Found.Addons != nil {
		warnings = append(slices.Clone(r.Found.Addons.Reports), warnings...)
	}
	// An error that the engine returns often follows from what it sees, so the latter goes first.
	return slices.Concat(explained, causes, steps, warnings)
}

func describe(cluster *v1.Cluster, w scope.Wait) waits.Report {
	switch message := "waiting for " + w.What; {
	case w.Report != nil:
		return *w.Report
	case w.Failure != nil:
		return waits.Of(cluster, w.Failure.Reason, message).WithFailure(w.Failure)
	default:
		return waits.Of(cluster, w.Reason, message)
	}
}

// ownWarnings lists what the provisioner itself knows to be amiss with a cluster that works.
func (r Reporter) ownWarnings() []v1.Wait {
	cluster, state := r.Scope.Cluster, r.Scope.State
	warnings := slices.Clone(r.Found.Outcome.Warnings)
	if hold := state.VersionHold; hold != nil {
		warnings = append(warnings, effective.VersionHoldWarning(hold, cluster))
	}
	expiry := cluster.Status.CertificatesExpire
	if expiry != nil && state.Applied != nil && r.Found.Spec.EngineInfo().Machines == drivers.MachinesRequired {
		lifetime := cmp.Or(state.Applied.Config.PKI.CertificateLifetime, &metav1.Duration{Duration: pki.Lifetime})
		if wait, overdue := waits.OfCertificates(cluster, expiry.Time, lifetime.Duration, r.Scope.Now); overdue {
			warnings = append(warnings, wait)
		}
	}
	return warnings
}

func mentions(reports []waits.Report, machine string) bool {
	return machine != "" && slices.ContainsFunc(reports, func(r waits.Report) bool { return r.Machine == machine })
}

// reportsOutsideEngine lists what holds up the cluster's Machines, pools and control planes where the engine cannot see.
func reportsOutsideEngine(s *scope.Scope, machines []*v1.Machine) []waits.Report {
	var ofMachines, ofGroups []waits.Report
	var held []string
	for _, plane := range s.ControlPlanes() {
		held = append(held, plane.Status.HeldMachines...)
		if report, found := waits.OfControlPlane(plane); found {
			ofGroups = append(ofGroups, report)
		}
	}
	for _, pool := range s.Pools() {
		held = append(held, pool.Status.HeldMachines...)
		// Slipway itself pauses a pool that has left the spec. That is the raw spec, since a Cluster that is being deleted has no effective one.
		if report, found := waits.OfPool(pool); found && !topology.HasLeft(s.Cluster, &s.Cluster.Spec, pool) {
			ofGroups = append(ofGroups, report)
		}
	}
	for _, m := range machines {
		if report, found := waits.OfMachine(m, slices.Contains(held, m.Name)); found {
			ofMachines = append(ofMachines, report)
		}
	}
	return append(ofMachines, ofGroups...)
}

// reportsOfMembers lists the machines that have failed or are unhealthy, and that no other report explains.
func (r Reporter) reportsOfMembers(machines []*v1.Machine, others []waits.Report) (reports []waits.Report) {
	explained := map[string]bool{}
	for _, other := range others {
		explained[other.Machine] = true
	}
	for _, m := range machines {
		if explained[m.Name] || r.Found.Engine.ByMember[m.Name].Restarting {
			continue
		}
		if member, known := r.Scope.State.MemberOf(m); known && member.Failure != nil {
			reports = append(reports, waits.OfMemberFailure(m, member.Failure))
		} else if report, found := waits.OfHealth(m); found {
			reports = append(reports, report)
		}
	}
	return reports
}

func reportsOfObservation(seen *drivers.Observation) (problems, warnings []waits.Report) {
	if seen == nil {
		return nil, nil
	}
	if seen.Problem != "" {
		problems = waits.FromEngine(seen.Waits)
	} else {
		warnings = waits.Warnings(seen.Waits)
	}
	typed := slices.ContainsFunc(seen.Waits, func(w v1.Wait) bool { return w.Message == seen.Warning })
	if seen.Warning != "" && !typed {
		warnings = append(warnings, waits.OfWarning(seen.Warning))
	}
	return problems, warnings
}
