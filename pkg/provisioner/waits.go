package provisioner

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// reportWaits sets status.waits and the condition NeedsAttention.
func (s *pass) reportWaits() {
	status := &s.cluster.Status
	last := s.memo.recentWaits.Recall(status.Waits, s.now)
	merged, recheck := waits.Merge(s.maskReports(s.collectReports()), last, s.now)
	status.Waits = merged
	if recheck > 0 {
		s.again(recheck)
	}
	if len(merged) == 0 || !merged[0].NeedsAttention {
		conditions.Set(&status.Conditions, s.cluster.Generation, v1.ConditionNeedsAttention, false, "NothingToDo", "")
		return
	}
	conditions.Set(&status.Conditions, s.cluster.Generation, v1.ConditionNeedsAttention, true, merged[0].Reason, merged[0].Message)
	if status.Message == "" {
		status.Message = merged[0].Message
	}
}

// collectReports lists all that the cluster waits for, the likelier root causes first.
func (s *pass) collectReports() []waits.Report {
	var causes, steps []waits.Report
	for _, w := range s.waits {
		if report := s.reportOf(w); report.NeedsAttention {
			causes = append(causes, report)
		} else {
			steps = append(steps, report)
		}
	}
	if s.paused && len(s.waits) == 0 {
		return []waits.Report{waits.OfPause(s.cluster)}
	}
	if s.paused {
		return slices.Concat(causes, steps)
	}

	machines := s.machines()
	outside := s.reportsOfParts(machines)
	if s.cluster.DeletionTimestamp != nil || s.state == nil {
		return slices.Concat(causes, outside, steps)
	}
	problems, warnings := reportsOfObservation(s.observation)
	if len(s.waits) > 0 || s.failure() != nil {
		problems = append(problems, waits.FromEngine(s.memo.engineWaits)...)
	} else {
		warnings = append(warnings, waits.Warnings(s.memo.engineWaits)...)
	}
	warnings = append(warnings, waits.Warnings(s.ownWarnings())...)
	// What a Machine's driver says, such as that the instance is stopped, is the cause of what the engine sees there.
	problems = slices.DeleteFunc(problems, func(r waits.Report) bool { return mentions(outside, r.Machine) })
	explained := slices.Concat(s.reportOfFailure(), outside, problems)
	explained = append(explained, s.reportsOfMembers(machines, explained)...)
	if seen := s.observation; seen != nil && seen.Problem != "" && len(seen.Waits) == 0 && seen.WaitingFor == "" && s.state.Settled {
		explained = append(explained, waits.OfProblem(s.cluster, seen.Problem))
	}
	// An error that the engine returns often follows from what it sees, so the latter goes first.
	return slices.Concat(explained, causes, steps, warnings)
}

// ownWarnings lists what the provisioner itself knows of a cluster that works.
func (s *pass) ownWarnings() []v1.Wait {
	warnings := slices.Clone(s.warnings)
	if hold := s.state.VersionHold; hold != nil {
		warnings = append(warnings, versionHoldWait(hold, s.cluster))
	}
	if expiry := s.cluster.Status.CertificatesExpire; expiry != nil && s.state.Applied != nil {
		lifetime := cmp.Or(s.state.Applied.Config.PKI.CertificateLifetime, &metav1.Duration{Duration: pki.Lifetime})
		if wait, overdue := waits.OfCertificates(s.cluster, expiry.Time, lifetime.Duration, s.now); overdue && s.engine != nil && s.engine.Info().Machines == drivers.MachinesRequired {
			warnings = append(warnings, wait)
		}
	}
	return warnings
}

// reportOf adds what is recorded of a failure to the wait for its next try.
func (s *pass) reportOf(w wait) waits.Report {
	if w.report != nil {
		return *w.report
	}
	var failure *store.Failure
	switch w.reason {
	case "MembersFailed":
		failure = s.state.MembershipFailure
	case "OperationFailed":
		failure = s.state.OperationFailure
	case "RemoveFailed":
		failure = s.memo.removeFailure
	case "Maintenance":
		failure = s.memo.maintainFailure
	}
	if failure == nil {
		return waits.Of(s.cluster, w.reason, "waiting for "+w.what)
	}
	return waits.Of(s.cluster, failure.Reason, "waiting for "+w.what).WithFailure(failure)
}

func mentions(reports []waits.Report, machine string) bool {
	return machine != "" && slices.ContainsFunc(reports, func(r waits.Report) bool { return r.Machine == machine })
}

func (s *pass) reportOfFailure() []waits.Report {
	failure := s.failure()
	if failure == nil {
		return nil
	}
	return []waits.Report{waits.OfFailure(s.cluster, failure)}
}

// reportsOfParts lists what holds up the cluster's Machines, pools and control planes where the engine cannot see.
func (s *pass) reportsOfParts(machines []*v1.Machine) []waits.Report {
	var ofMachines, ofGroups []waits.Report
	var held []string
	for _, plane := range s.runtime.ControlPlanes.InCluster(s.cluster.Namespace, s.cluster.Name) {
		held = append(held, plane.Status.HeldMachines...)
		if report, found := waits.OfControlPlane(plane); found {
			ofGroups = append(ofGroups, report)
		}
	}
	for _, pool := range s.runtime.MachineDeployments.InCluster(s.cluster.Namespace, s.cluster.Name) {
		held = append(held, pool.Status.HeldMachines...)
		// Slipway itself pauses a pool that has left the spec.
		leaving := s.generated(pool) && !slices.ContainsFunc(s.cluster.Spec.Pools, func(p v1.Pool) bool { return v1.PoolName(s.cluster.Name, p.Name) == pool.Name })
		if report, found := waits.OfPool(pool); found && !leaving {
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
func (s *pass) reportsOfMembers(machines []*v1.Machine, others []waits.Report) (reports []waits.Report) {
	explained := map[string]bool{}
	for _, other := range others {
		explained[other.Machine] = true
	}
	for _, m := range machines {
		if explained[m.Name] || s.results[m.Name].Restarting {
			continue
		}
		if member, known := s.known(m); known && member.Failure != nil {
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

func (s *pass) maskReports(reports []waits.Report) []waits.Report {
	for i := range reports {
		reports[i].Message, reports[i].Remedy = s.secrets.Text(reports[i].Message), s.secrets.Text(reports[i].Remedy)
	}
	return reports
}
