package provisioner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

const (
	observeEvery = 30 * time.Second
	// repairAfter is how soon an unhealthy cluster is maintained.
	repairAfter = 30 * time.Second
	// listedWorkers bounds the size of the status, whatever that of the cluster.
	listedWorkers = 20
)

func (s *pass) observe(ctx context.Context) {
	spec := s.running()
	if spec == nil || s.engine == nil || s.state.Access == nil && s.state.Applied == nil {
		return
	}
	var observation drivers.Observation
	request, err := s.request(ctx, spec)
	if err == nil {
		if observation, err = s.engine.Observe(ctx, request); err == nil {
			s.calm = &calm{engine: s.engine, request: request, seen: observation}
		}
		observation, err = s.bridge(observation, err)
	}
	if err != nil {
		observation.Problem = "cannot see the cluster: " + err.Error()
	}
	s.observation = &observation
	s.takeNodeReports(observation)

	if warning := s.secrets.Text(observation.Warning); warning != s.memo.warning {
		if s.memo.warning = warning; warning != "" {
			s.runtime.Events.Event(s.cluster, corev1.EventTypeWarning, "Attention", warning)
		}
	}
	if observation.MaintenanceDue && !s.memo.maintenanceDue {
		s.memo.nextMaintain = s.now
		s.again(0)
	}
	s.memo.maintenanceDue = observation.MaintenanceDue
	if observation.Problem != "" {
		// Maintenance reaches every node, which starts the agent of one that has rebooted.
		if soon := s.now.Add(repairAfter); s.memo.nextMaintain.After(soon) {
			s.memo.nextMaintain = soon
		}
		// Most trouble is over in seconds, so look often at first and less as it lasts.
		since := time.Duration(0)
		if ready := conditions.Get(s.cluster.Status.Conditions, v1.ConditionReady); ready.Status == metav1.ConditionFalse {
			since = time.Since(ready.LastTransitionTime.Time)
		}
		s.again(max(since/30, 250*time.Millisecond))
	}
}

func (s *pass) healthy() bool {
	return s.state != nil && s.state.Applied != nil && s.observation != nil && s.observation.Problem == ""
}

func (s *pass) failure() *store.Failure {
	if s.invalid != nil || s.state == nil {
		return s.invalid
	}
	if f := s.state.Failure; f != nil && s.desired != nil && f.Hash != s.desired.Hash {
		return nil
	}
	return s.state.Failure
}

// report writes the status from what the pass has learnt. What it did not get to see stays as it was.
func (s *pass) report(ctx context.Context, before *v1.ClusterStatus, err error) {
	if err != nil && !slices.ContainsFunc(s.waits, func(w wait) bool { return w.reason == "InfrastructureFailed" }) {
		s.waits = slices.Insert(s.waits, 0, wait{reason: v1.ReasonError, what: "the next try after an error: " + err.Error()})
	}
	status := &s.cluster.Status
	status.ObservedGeneration = s.cluster.Generation
	if s.state != nil && s.cluster.DeletionTimestamp == nil {
		s.reportState()
		s.reportMembers()
	}
	s.reportConditions()
	// The calls of a server that is stopping were cut short, and say nothing of what the cluster waits for.
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.reportWaits()
	}
	s.reportProgress()
	if status.Phase != before.Phase {
		kind := corev1.EventTypeNormal
		if status.Phase == v1.ClusterFailed || status.Phase == v1.ClusterDegraded {
			kind = corev1.EventTypeWarning
		}
		s.runtime.Events.Event(s.cluster, kind, string(status.Phase), cmp.Or(status.Message, "the cluster is ready"))
	}
	if status.Phase != before.Phase || status.Message != before.Message {
		logrus.WithFields(logrus.Fields{"cluster": s.ref().String(), "phase": status.Phase}).Info(status.Message)
	}
}

func (s *pass) reportState() {
	status, state := &s.cluster.Status, s.state
	status.Driver, status.Failure, status.Infrastructure = cmp.Or(state.Driver, s.cluster.Spec.Engine.Driver), nil, nil
	if state.Applied != nil {
		status.AppliedSpecHash, status.Version = state.Applied.Hash, cmp.Or(status.Version, state.Applied.Config.Version)
	}
	status.Operation, status.Plan, status.VersionHold = state.Busy, s.plan, state.VersionHold
	if state.Access != nil {
		status.APIEndpoint, status.CACert = state.Access.Endpoint, state.Access.CACert
	}
	if f := s.failure(); f != nil {
		status.Failure = &v1.Failure{SpecHash: f.Hash, Reason: f.Reason, Message: f.Message, Attempts: f.Attempts, Since: waits.Time(f.Since), Process: f.Process, NextRetry: waits.Time(f.NextRetry)}
	}
	for _, driver := range slices.Sorted(maps.Keys(state.Infrastructure)) {
		if state.Infrastructure[driver].Ready {
			status.Infrastructure = append(status.Infrastructure, driver)
		}
	}
	if seen := s.observation; seen != nil {
		status.LastSnapshot = lastSnapshot(seen, status.LastSnapshot)
		if !seen.CertificatesExpire.IsZero() {
			status.CertificatesExpire, status.AuthoritiesExpire = waits.Time(seen.CertificatesExpire), waits.Time(seen.AuthoritiesExpire)
		}
		if status.Version, status.Nodes = cmp.Or(seen.Version, status.Version), nil; seen.TotalNodes > 0 {
			status.Nodes = &v1.NodeCount{Ready: int32(seen.ReadyNodes), Total: int32(seen.TotalNodes), Summary: fmt.Sprintf("%d/%d", seen.ReadyNodes, seen.TotalNodes)}
		}
	}
}

func (s *pass) reportMembers() {
	var list []v1.MemberStatus
	workers := 0
	for _, member := range s.members {
		stored := s.state.Members[member.Name]
		entry := v1.MemberStatus{Name: member.Name, Joined: stored.Joined, Restarting: s.results[member.Name].Restarting}
		if s.observation != nil {
			health, seen := s.observation.Members[member.Name]
			entry.Healthy = stored.Joined && health.Problem == "" && (seen || s.observation.Problem == "")
			entry.Etcd, entry.Message = health.Etcd, health.Problem
			if health.Failed {
				entry.FailedSince = cmp.Or(machinegroup.MemberStatus(s.cluster, member.Name).FailedSince, waits.Time(s.now))
			}
			if health.Maintenance {
				entry.Restarting, entry.Maintenance = true, true
				entry.Message = "in maintenance until `" + remedy.Command(s.cluster.Namespace, "node", "resume", member.Name) + "`"
			}
		}
		if what := s.results[member.Name].WaitingFor; what != "" {
			entry.Message = "waiting for " + what
		}
		if stored.Failure != nil {
			entry.Message, entry.NextRetry = stored.Failure.Message, waits.Time(stored.Failure.NextRetry)
		}
		if !member.HasRole(v1.RoleEtcd) && !member.HasRole(v1.RoleControlPlane) {
			if entry.Message == "" || workers >= listedWorkers && !entry.Restarting {
				continue
			}
			workers++
		}
		entry.Message = s.secrets.Text(entry.Message)
		list = append(list, entry)
	}
	s.cluster.Status.Members = list
}

func (s *pass) reportConditions() {
	status := &s.cluster.Status
	set := func(kind string, holds bool, reason, message string) {
		conditions.Set(&status.Conditions, s.cluster.Generation, kind, holds, reason, message)
	}
	waiting, waitReason := "", "NothingToWaitFor"
	if len(s.waits) > 0 {
		// A conflict, or else the first wait, is the cause, and most of those after it are its effects.
		shown := s.waits[max(0, slices.IndexFunc(s.waits, func(w wait) bool { return w.reason == "Conflict" }))]
		waiting, waitReason = s.secrets.Text("waiting for "+shown.what), shown.reason
	}
	if s.paused && waiting == "" {
		waiting, waitReason = "paused: nothing changes, and nothing is deleted, until that is lifted", "Paused"
	}
	set(v1.ConditionWaiting, waiting != "", waitReason, waiting)
	status.Message = waiting

	provisioned := conditions.True(status.Conditions, v1.ConditionProvisioned)
	switch {
	case s.cluster.DeletionTimestamp != nil:
		status.Phase = v1.ClusterDeleting
		if waitReason != "DeletionProtection" && !s.paused {
			set(v1.ConditionReady, false, "Deleting", waiting)
		}
		return
	case s.paused:
		status.Phase = v1.ClusterPaused
		return
	case s.state != nil:
		provisioned = s.state.Applied != nil
	}
	pending := !provisioned && s.pending() && (s.state == nil || !s.state.Initialized)
	updated := s.state != nil && s.specApplied() && s.desired.Target == "" && s.plan == nil && s.state.Membership == s.membershipHash()
	ready := s.healthy() && s.state.Settled
	switch {
	case status.Failure != nil:
		status.Phase, status.Message = v1.ClusterFailed, status.Failure.Message
	case pending:
		status.Phase = v1.ClusterPending
	case !provisioned, s.state != nil && !s.state.Settled && (waiting != "" || !s.engineAdopts()):
		status.Phase = v1.ClusterProvisioning
	case !ready && (updated || s.state == nil):
		status.Phase = v1.ClusterDegraded
	case !updated || waiting != "":
		status.Phase = v1.ClusterUpdating
	default:
		status.Phase = v1.ClusterReady
	}
	problem := waiting
	if s.observation != nil && s.observation.Problem != "" {
		problem = s.secrets.Text(s.observation.Problem)
	}
	if status.Message == "" || status.Phase == v1.ClusterDegraded {
		status.Message = cmp.Or(problem, s.memo.warning)
	}
	reason := string(status.Phase)
	if status.Failure != nil {
		reason = status.Failure.Reason
	}
	for _, c := range []struct {
		kind, reason, message string
		holds                 bool
	}{
		{v1.ConditionProvisioned, reason, status.Message, provisioned},
		{v1.ConditionUpdated, reason, status.Message, updated},
		{v1.ConditionReady, string(status.Phase), cmp.Or(problem, status.Message), ready},
	} {
		if c.holds {
			c.reason, c.message = c.kind, ""
		}
		set(c.kind, c.holds, c.reason, c.message)
	}
	if pending {
		set(v1.ConditionPending, true, waitReason, waiting)
	} else {
		set(v1.ConditionPending, false, "NotPending", "")
	}
}

// reportProgress sets the two conditions by which kstatus, and so Flux, tells work in progress from failure and from success.
// A paused cluster is not compared with its spec, so it never counts as current.
func (s *pass) reportProgress() {
	status, generation := &s.cluster.Status, s.cluster.Generation
	failed := status.Phase == v1.ClusterFailed
	reason := string(status.Phase)
	if failed {
		reason = status.Failure.Reason
	}
	conditions.Raise(&status.Conditions, generation, v1.ConditionStalled, failed, reason, status.Message)
	settled := failed || status.Phase == v1.ClusterReady || status.Phase == v1.ClusterDegraded
	conditions.Raise(&status.Conditions, generation, v1.ConditionReconciling, !settled, reason, status.Message)
}

func (s *pass) engineAdopts() bool { return s.engine != nil && s.engine.Info().Adopts }
