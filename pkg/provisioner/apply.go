package provisioner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/kube/metrics"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

const maintainEvery = 10 * time.Minute

// maintainInterval leaves several chances to renew a certificate, however short its life.
func maintainInterval(spec *store.Spec) time.Duration {
	if lifetime := spec.Config.PKI.CertificateLifetime; lifetime != nil {
		return min(maintainEvery, lifetime.Duration/10)
	}
	return maintainEvery
}

// running is the spec that the cluster's nodes have, or nil if it has never held anything.
func (s *pass) running() *store.Spec {
	if s.state.Applied == nil && s.state.Initialized {
		return s.state.Attempt
	}
	return s.state.Applied
}

func (s *pass) specApplied() bool {
	return s.desired != nil && s.state.Attempt == nil && s.state.Applied != nil && s.state.Applied.Hash == s.desired.Hash
}

// due returns the spec that the cluster is to be taken to now, if there is one. Work
// that has begun is finished while a newer spec is held or cannot be resolved, since undoing it would disrupt too.
func (s *pass) due() *store.Spec {
	switch {
	case (s.specHeld || s.desired == nil) && s.state.Applied != nil && s.state.Failure == nil:
		return s.state.Attempt
	case s.specHeld, s.desired == nil, s.specApplied(), s.backingOff(s.state.Failure, s.desired.Hash):
		return nil
	}
	return s.desired
}

// underWay is true while the attempt is being worked on, also when that is another try after a failure.
func (s *pass) underWay() bool {
	attempt, due := s.state.Attempt, s.due()
	return attempt != nil && (s.state.Failure == nil || due != nil && due.Hash == attempt.Hash)
}

// apply makes the one call to the engine that is due, if any is.
func (s *pass) apply(ctx context.Context) error {
	if s.engine == nil {
		return nil
	}
	membership, running := s.membershipHash(), s.running()
	if s.desired != nil && s.state.Failure != nil && s.state.Failure.Hash != s.desired.Hash && s.specApplied() {
		s.state.Failure = nil
	}
	if called, err := s.operate(ctx); called || err != nil {
		return err
	}
	switch due := s.due(); {
	case s.state.Busy != "" && running != nil:
		return s.applyMembers(ctx, running, membership)
	case due != nil:
		if running == nil && (s.pending() || !s.awaitFirstMachines()) {
			return s.forgetLeavers(ctx)
		}
		return s.applySpec(ctx, due)
	case running == nil:
		return s.forgetLeavers(ctx)
	case membership != s.state.Membership:
		return s.applyMembers(ctx, running, membership)
	// A provider's cluster is in use, with credentials that end, also if some of its first spec has failed.
	case s.state.Applied != nil, s.state.Access != nil && s.engine.Info().Machines == drivers.MachinesNone:
		return s.maintain(ctx, running)
	}
	return nil
}

func (s *pass) pending() bool {
	return slices.ContainsFunc(s.waits, func(w wait) bool { return w.pending })
}

// forgetLeavers lets machines go from a cluster that holds nothing yet, which no engine call would.
func (s *pass) forgetLeavers(ctx context.Context) error {
	for _, member := range s.members {
		if member.Leaving {
			delete(s.state.Members, member.Name)
		}
	}
	return s.save(ctx)
}

// applySpec takes a step towards a spec, with the members as they are now.
func (s *pass) applySpec(ctx context.Context, spec *store.Spec) error {
	state := s.state
	state.Driver, state.Attempt, s.applying = spec.Config.Driver, spec, spec
	if state.Failure != nil && state.Failure.Hash != spec.Hash {
		state.Failure = nil
	}
	step, reason := s.engine.Update, "UpdateFailed"
	if !state.Exists {
		step, reason = s.create, "CreateFailed"
	}
	done, err := s.step(ctx, step, spec)
	switch failure, failed := errors.AsType[engineError](err); {
	case failed:
		state.Failure = s.fail(state.Failure, spec.Hash, reason, firstSpecDelay, failure.error)
		s.runtime.Events.Event(s.cluster, corev1.EventTypeWarning, state.Failure.Reason, state.Failure.Message)
	case err != nil:
		return err
	case done:
		state.Exists, state.Applied, state.Attempt, state.Failure, state.MembershipFailure = true, spec, nil, nil, nil
		s.memo.nextMaintain, s.memo.maintainProblem, s.memo.maintainFailure = s.now.Add(maintainInterval(spec)), "", nil
		if spec.Target != "" {
			s.wait("Engine", "the upgrade to go on to "+spec.Target)
		}
		// What was put off until now follows at once.
		s.again(0)
	}
	return s.save(ctx)
}

func (s *pass) create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	result, err := s.engine.Create(ctx, r)
	if !errors.Is(err, drivers.ErrAlreadyExists) {
		return result, err
	}
	s.state.Exists = true
	s.keep(result)
	if err := s.save(ctx); err != nil {
		return drivers.Result{}, err
	}
	r.State, r.Initialized = s.state.Engine, s.state.Initialized
	return s.engine.Update(ctx, r)
}

// applyMembers takes a step towards the members alone. It goes on while a newer spec has failed or cannot be resolved.
func (s *pass) applyMembers(ctx context.Context, spec *store.Spec, membership string) error {
	state := s.state
	if s.backingOff(state.MembershipFailure, membership) {
		s.wait("MembersFailed", "the next try at changing its machines: "+state.MembershipFailure.Message)
		return nil
	}
	done, err := s.step(ctx, s.engine.Update, spec)
	switch failure, failed := errors.AsType[engineError](err); {
	case failed:
		state.MembershipFailure = s.fail(state.MembershipFailure, membership, "MembersFailed", firstSpecDelay, failure.error)
		s.runtime.Events.Event(s.cluster, corev1.EventTypeWarning, state.MembershipFailure.Reason, state.MembershipFailure.Message)
		s.wait("MembersFailed", "the next try at changing its machines: "+state.MembershipFailure.Message)
	case err != nil:
		return err
	case done:
		state.MembershipFailure = nil
	}
	return s.save(ctx)
}

// engineError is the engine's own failure, as against one of the management cluster.
type engineError struct{ error }

// step stores the attempt, calls the engine once, and takes in what it says.
func (s *pass) step(ctx context.Context, call func(context.Context, drivers.Request) (drivers.Result, error), spec *store.Spec) (done bool, err error) {
	s.rememberMembers()
	request, err := s.changeRequest(ctx, spec)
	if errors.Is(err, lifecycle.ErrNoSecret) {
		s.wait("Configuration", "its credential: "+err.Error())
		s.again(recheck)
		return false, nil
	}
	if err != nil {
		return false, err
	}
	s.state.Membership = ""
	if err := s.save(ctx); err != nil {
		return false, err
	}
	metrics.DriverChanges.WithLabelValues(spec.Config.Driver).Inc()
	result, err := call(ctx, request)
	s.keep(result)
	if errors.Is(ctx.Err(), context.Canceled) {
		// The server is stopping, which is no fault of the spec.
		return false, errors.Join(ctx.Err(), s.save(ctx))
	}
	if later, ok := errors.AsType[*drivers.RetryAfterError](err); ok {
		result.Progress, err = drivers.Wait(later.After, "the driver to take requests again: "+err.Error()), nil
	}
	if !result.Progress.Done() && err == nil {
		s.wait("Engine", result.Progress.WaitingFor)
		s.againFor(result.Progress)
	}
	done = err == nil && result.Progress.Done()
	if settled := s.keepMembers(request, spec, result, done); settled && done {
		s.state.Membership = s.membershipHash()
	}
	if err != nil {
		return false, engineError{err}
	}
	return done, nil
}

func (s *pass) memberHash(member drivers.Member, spec *store.Spec) string {
	return digest(s.state.Salt, identify(member)) + digest(s.state.Salt, member.Bootstrap) + spec.Hash
}

// keep takes in what must be stored of any result, also of one that comes with an error.
func (s *pass) keep(result drivers.Result) {
	s.secrets.Add(result.Secrets...)
	s.maintainBy(result.MaintainAfter)
	if result.State != nil {
		s.state.Engine = result.State
	}
	s.state.Initialized = s.state.Initialized || result.Initialized
	// An engine that ends before it has read its state says nothing of these.
	if result.State != nil {
		s.state.Busy, s.state.NodeVersion, s.memo.blocked = result.Busy, result.NodeVersion, result.Blocked
	}
	s.memo.engineWaits = result.Waits
	if result.RestoredVersion != "" {
		s.keepRestored(result.RestoredVersion)
	}
	for _, warning := range result.Warnings {
		s.runtime.Events.Event(s.cluster, corev1.EventTypeWarning, "Repaired", s.secrets.Text(warning))
	}
	for _, event := range result.Events {
		kind := corev1.EventTypeNormal
		if event.Warning {
			kind = corev1.EventTypeWarning
		}
		s.runtime.Events.Event(s.cluster, kind, event.Reason, s.secrets.Text(event.Message))
	}
	if access := result.Access; access != nil {
		s.state.Access = &store.Access{Endpoint: access.Endpoint, CACert: string(access.CACert), Kubeconfig: string(access.Kubeconfig)}
		s.secrets.Add(s.state.Access.Kubeconfig)
	}
}

// keepMembers records each member's outcome, and reports whether none has work left.
func (s *pass) keepMembers(request drivers.Request, spec *store.Spec, result drivers.Result, done bool) bool {
	s.results = result.Members
	var unsettled []string
	for _, member := range request.Members {
		outcome, reported := result.Members[member.Name]
		entry := s.state.Members[member.Name]
		switch {
		case outcome.Left, !reported && done && member.Drained && !member.Hold:
			delete(s.state.Members, member.Name)
			s.members = slices.DeleteFunc(s.members, func(m drivers.Member) bool { return m.Name == member.Name })
			continue
		case outcome.Err != nil:
			// What cannot work on this machine may on its replacement, so nothing here is terminal.
			entry.Failure = s.fail(entry.Failure, s.memberHash(member, spec), "MachineFailed", firstMemberDelay, retryable(outcome.Err))
			s.runtime.Events.Eventf(s.cluster, corev1.EventTypeWarning, entry.Failure.Reason, "machine %s: %s", member.Name, entry.Failure.Message)
			fallthrough
		case member.Hold && entry.Failure != nil:
			unsettled = append(unsettled, fmt.Sprintf("%s (failed: %s)", member.Name, entry.Failure.Message))
		case member.Hold:
			unsettled = append(unsettled, member.Name+" (paused)")
		case outcome.WaitingFor != "":
			unsettled = append(unsettled, fmt.Sprintf("%s (%s)", member.Name, outcome.WaitingFor))
			s.againFor(result.Progress)
		case reported || done:
			entry.Joined, entry.Failure = !member.Lost, nil
		}
		s.state.Members[member.Name] = entry
	}
	if len(unsettled) > 0 && done {
		s.wait("Members", "machines: "+conditions.List(unsettled, ", "))
	}
	return len(unsettled) == 0
}

// retryable keeps an error's text and explanation, and drops its kind.
func retryable(err error) error {
	plain := errors.New(err.Error())
	if explained, ok := errors.AsType[*drivers.ExplainedError](err); ok {
		return drivers.Explain(plain, explained.Wait)
	}
	return plain
}

// maintain has the engine renew and repair. A failure is reported and is no fault of the spec.
func (s *pass) maintain(ctx context.Context, spec *store.Spec) error {
	s.hastenMaintenance()
	if memo := s.memo; !s.now.Before(memo.nextMaintain) {
		request, err := s.changeRequest(ctx, spec)
		if errors.Is(err, lifecycle.ErrNoSecret) {
			return nil
		} else if err != nil {
			return err
		}
		result, err := s.engine.Maintain(ctx, request)
		s.keep(result)
		s.results = maps.Clone(result.Members)
		maps.DeleteFunc(s.results, func(_ string, outcome drivers.MemberResult) bool { return !outcome.Restarting })
		memo.nextMaintain, memo.maintainProblem = s.now.Add(maintainInterval(spec)), result.Progress.WaitingFor
		lastFailure := memo.maintainFailure
		memo.maintainFailure = nil
		if later, putOff := errors.AsType[*drivers.RetryAfterError](err); putOff {
			memo.nextMaintain = s.now.Add(later.After)
		} else if err != nil {
			memo.maintainFailure = s.fail(lastFailure, spec.Hash, "MaintenanceFailed", firstSpecDelay, retryable(err))
			memo.maintainFailure.NextRetry = s.now.Add(firstSpecDelay)
			memo.nextMaintain, memo.maintainProblem = s.now.Add(firstSpecDelay), "the next try at maintenance: "+s.secrets.Text(err.Error())
			s.runtime.Events.Event(s.cluster, corev1.EventTypeWarning, "MaintenanceFailed", s.secrets.Text(err.Error()))
		} else if !result.Progress.Done() {
			memo.nextMaintain = s.now.Add(cmp.Or(result.Progress.RetryAfter, time.Second))
		}
	}
	s.hastenMaintenance()
	if s.memo.maintainProblem != "" {
		s.wait("Maintenance", s.memo.maintainProblem)
	}
	s.again(s.memo.nextMaintain.Sub(s.now))
	return s.save(ctx)
}
