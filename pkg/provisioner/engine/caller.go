package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/kube/metrics"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// Memory is what this process remembers of a cluster's engine between reconciles. The zero value is ready to use.
type Memory struct {
	// Waits are those of the engine's last result.
	Waits []v1.Wait
	// Blocked is true while the engine cannot go on until some machine recovers or is deleted.
	Blocked bool
	// Warning is that of the last observation.
	Warning string

	maintenance maintenance
	last        lastObservation
}

// caller makes the calls that change a cluster, and records their results.
type caller struct {
	scope  *scope.Scope
	client Client
	memory *Memory
	goal   Goal

	out      scope.Outcome
	byMember map[string]drivers.MemberResult
	addons   addons.Timing
}

func newCaller(client Client, goal Goal, memory *Memory) *caller {
	return &caller{scope: client.Scope, client: client, memory: memory, goal: goal}
}

// engineError is the engine's own failure, and not one of the management cluster.
type engineError struct{ error }

// purpose says why the engine is given a spec.
type purpose int

const (
	// towardsSpec has the engine take the cluster to it.
	towardsSpec purpose = iota
	// underRunningSpec has the engine do other work, and leave an unfinished attempt as it is.
	underRunningSpec
)

type method func(context.Context, drivers.Request) (drivers.Result, error)

// step stores the attempt, calls the engine once, and records what it says.
func (c *caller) step(ctx context.Context, call method, spec *store.Spec, why purpose) (done bool, err error) {
	s, state := c.scope, &c.scope.State.State
	recordMembers(state, c.client.Members)
	request, err := c.client.ChangeRequest(ctx, spec, c.goal.ClosedWindow)
	if errors.Is(err, lifecycle.ErrNoSecret) {
		c.out.Wait("Configuration", "its credential: "+err.Error())
		c.out.Requeue(scope.Recheck)
		return false, nil
	}
	if err != nil {
		return false, err
	}
	request.Fallback = why == underRunningSpec && state.Attempt != nil
	request.AddonsPending = why == towardsSpec && spec == state.Attempt && addons.Pending(state, spec)
	state.Membership = ""
	if err := s.SaveState(ctx); err != nil {
		return false, err
	}
	metrics.DriverChanges.WithLabelValues(spec.Config.Driver).Inc()
	result, err := call(ctx, request)
	c.record(result)
	if errors.Is(ctx.Err(), context.Canceled) {
		// The server is stopping, which is no fault of the spec.
		return false, errors.Join(ctx.Err(), s.SaveState(ctx))
	}
	if later, ok := errors.AsType[*drivers.RetryAfterError](err); ok {
		result.Progress = drivers.Wait(later.After, "the driver to take requests again: "+err.Error())
		err = nil
	}
	if err == nil && request.AddonsPending {
		c.addons = addons.Timing{When: result.Addons, Except: result.AddonsExcept}
	}
	done = err == nil && result.Progress.Done()
	if err == nil && !done {
		c.out.Wait("Engine", result.Progress.WaitingFor)
		c.out.RequeueForProgress(result.Progress)
	}
	unfinished := c.recordMemberResults(request.Members, spec, result, done)
	switch {
	case err != nil:
		return false, engineError{err}
	case done && len(unfinished) == 0:
		state.Membership = MembershipHash(state, c.client.Members)
	case done:
		c.out.Wait("Members", "machines: "+conditions.List(unfinished, ", "))
	}
	return done, nil
}

// create goes on to Update if the cluster exists already.
func (c *caller) create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	result, err := c.client.Engine.Create(ctx, r)
	if !errors.Is(err, drivers.ErrAlreadyExists) {
		return result, err
	}
	state := c.scope.State
	state.Exists = true
	c.record(result)
	if err := c.scope.SaveState(ctx); err != nil {
		return drivers.Result{}, err
	}
	r.State = state.Engine
	r.Initialized = state.Initialized
	return c.client.Engine.Update(ctx, r)
}

// record takes in what must be stored of any result, even one that comes with an error.
func (c *caller) record(result drivers.Result) {
	s, state := c.scope, c.scope.State
	s.Redactor.Add(result.Secrets...)
	if result.MaintainAfter > 0 {
		c.memory.maintenance.deadline = s.Now.Add(result.MaintainAfter)
	}
	state.Initialized = state.Initialized || result.Initialized
	// An engine that returns before it has read its state says nothing of these.
	if result.State != nil {
		state.Engine = result.State
		state.Busy = result.Busy
		state.NodeVersion = result.NodeVersion
		c.memory.Blocked = result.Blocked
	}
	c.memory.Waits = result.Waits
	if result.RestoredVersion != "" {
		c.recordRestore(result.RestoredVersion)
	}
	for _, warning := range result.Warnings {
		s.Warn("Repaired", s.Redactor.Text(warning))
	}
	for _, event := range result.Events {
		s.Record(event)
	}
	if access := result.Access; access != nil {
		state.Access = &store.Access{Endpoint: access.Endpoint, CACert: string(access.CACert), Kubeconfig: string(access.Kubeconfig)}
		s.Redactor.Add(state.Access.Kubeconfig)
	}
}

// recordMemberResults stores each member's outcome, and describes the members that have work left.
func (c *caller) recordMemberResults(members []drivers.Member, spec *store.Spec, result drivers.Result, done bool) (unfinished []string) {
	s, state := c.scope, &c.scope.State.State
	c.byMember = result.Members
	for _, member := range members {
		outcome, reported := result.Members[member.Name]
		entry := state.Members[member.Name]
		switch {
		case outcome.Left, !reported && done && member.Drained && !member.Hold:
			delete(state.Members, member.Name)
			// Earlier phases have the slice too.
			c.client.Members = slices.DeleteFunc(slices.Clone(c.client.Members), func(m drivers.Member) bool { return m.Name == member.Name })
			continue
		case outcome.Err != nil:
			// What cannot work on this machine may work on its replacement, so no failure of a member is final.
			entry.Failure = s.NextFailure(entry.Failure, memberHash(state, member, spec), "MachineFailed", scope.MemberBackoff, retryable(outcome.Err))
			c.out.RequeueForRetry(entry.Failure, s.Clock.Now())
			s.Warn(entry.Failure.Reason, fmt.Sprintf("machine %s: %s", member.Name, entry.Failure.Message))
			fallthrough
		case member.Hold && entry.Failure != nil:
			unfinished = append(unfinished, fmt.Sprintf("%s (failed: %s)", member.Name, entry.Failure.Message))
		case member.Hold:
			unfinished = append(unfinished, member.Name+" (paused)")
		case outcome.WaitingFor != "":
			unfinished = append(unfinished, fmt.Sprintf("%s (%s)", member.Name, outcome.WaitingFor))
			c.out.RequeueForProgress(result.Progress)
		case reported || done:
			entry.Joined = !member.Lost
			entry.Failure = nil
		}
		state.Members[member.Name] = entry
	}
	return unfinished
}

// retryable keeps an error's text and explanation, and drops its kind.
func retryable(err error) error {
	plain := errors.New(err.Error())
	if explained, ok := errors.AsType[*drivers.ExplainedError](err); ok {
		return drivers.Explain(plain, explained.Wait)
	}
	return plain
}
