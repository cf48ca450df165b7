package engine

import (
	"context"
	"errors"

	"slipway.dev/slipway/internal/controllers/addons"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// Input is what Apply works from.
type Input struct {
	Client Client
	Goal   Goal
	// Declared is the spec with the machine groups.
	Declared *v1.ClusterSpec
	// LacksPrerequisite keeps a new cluster from being created.
	LacksPrerequisite bool
}

// Result is what a reconcile's call to the engine has shown.
type Result struct {
	// Members are those of the input, without the ones that have left.
	Members []drivers.Member
	// ByMember is what the engine has said of each.
	ByMember map[string]drivers.MemberResult
	// Addons is set if the engine has asked for the add-ons of the attempted spec.
	Addons addons.Timing
}

// Apply makes the call to the engine that is due, if any is. A failure of the engine is stored, and is no error.
func Apply(ctx context.Context, in Input, memory *Memory) (Result, scope.Outcome, error) {
	c := newCaller(in.Client, in.Goal, memory)
	var err error
	if in.Client.Engine != nil {
		err = apply(ctx, c, in)
		requeueForBackoffs(&c.out, in.Goal)
	}
	return Result{Members: c.client.Members, ByMember: c.byMember, Addons: c.addons}, c.out, err
}

func apply(ctx context.Context, c *caller, in Input) error {
	goal, state := in.Goal, in.Goal.State
	if state.Failure != nil && state.IsApplied(goal.Desired) && state.Failure.Hash != goal.Desired.Hash {
		state.Failure = nil
	}
	if tookTurn, err := runOperations(ctx, c); tookTurn || err != nil {
		return err
	}
	membership := MembershipHash(state, c.client.Members)
	switch next, spec := goal.nextCall(membership, c.client.Engine.Info().Machines); next {
	case callFirstApply:
		if !in.LacksPrerequisite {
			c.out.Add(awaitFirstMachines(c.client, in.Declared))
		}
		if in.LacksPrerequisite || c.out.LacksPrerequisite() {
			return forgetLeavers(ctx, c.client)
		}
		return applySpec(ctx, c, spec)
	case callApply:
		return applySpec(ctx, c, spec)
	case callMembers:
		return applyMembers(ctx, c, spec, membership)
	case callMaintain:
		return maintain(ctx, c, spec)
	case callForgetLeavers:
		return forgetLeavers(ctx, c.client)
	}
	return nil
}

// requeueForBackoffs requeues for the next try of the desired spec and of each member.
func requeueForBackoffs(out *scope.Outcome, goal Goal) {
	if failure := goal.State.Failure; goal.Desired != nil && failure.Blocks(goal.Desired.Hash, goal.Now) {
		out.RequeueForRetry(failure, goal.Now)
	}
	for _, member := range goal.State.Members {
		out.RequeueForRetry(member.Failure, goal.Now)
	}
}

func forgetLeavers(ctx context.Context, c Client) error {
	for _, member := range c.Members {
		if member.Leaving {
			delete(c.Scope.State.Members, member.Name)
		}
	}
	return c.Scope.SaveState(ctx)
}

// applySpec takes a step towards a spec, with the members as they are now.
func applySpec(ctx context.Context, c *caller, spec *store.Spec) error {
	s, state := c.scope, c.scope.State
	state.Driver = spec.Config.Driver
	state.Attempt = spec
	if state.Failure != nil && state.Failure.Hash != spec.Hash {
		state.Failure = nil
	}
	method, reason := c.client.Engine.Update, "UpdateFailed"
	if !state.Exists {
		method, reason = c.create, "CreateFailed"
	}
	done, err := c.step(ctx, method, spec, towardsSpec)
	switch failure, failed := errors.AsType[engineError](err); {
	case failed:
		state.Failure = s.NextFailure(state.Failure, spec.Hash, reason, scope.SpecBackoff, failure.error)
		c.out.RequeueForRetry(state.Failure, s.Clock.Now())
		s.Warn(state.Failure.Reason, state.Failure.Message)
	case err != nil:
		return err
	case done:
		state.Exists = true
		state.Applied = spec
		state.Attempt = nil
		state.Failure = nil
		state.MembershipFailure = nil
		c.memory.maintenance.succeeded(s.Now, spec)
		if spec.Target != "" {
			c.out.Wait("Engine", "the upgrade to go on to "+spec.Target)
		}
		// What was put off until now follows at once.
		c.out.Requeue(0)
	}
	return s.SaveState(ctx)
}

func applyMembers(ctx context.Context, c *caller, running *store.Spec, membership string) error {
	s, state := c.scope, c.scope.State
	awaitRetry := func() {
		failure := state.MembershipFailure
		c.out.WaitForRetry("MembersFailed", "the next try at changing its machines: "+failure.Message, failure, s.Now)
	}
	if state.MembershipFailure.Blocks(membership, s.Now) {
		awaitRetry()
		return nil
	}
	done, err := c.step(ctx, c.client.Engine.Update, running, underRunningSpec)
	switch failure, failed := errors.AsType[engineError](err); {
	case failed:
		state.MembershipFailure = s.NextFailure(state.MembershipFailure, membership, "MembersFailed", scope.SpecBackoff, failure.error)
		s.Warn(state.MembershipFailure.Reason, state.MembershipFailure.Message)
		awaitRetry()
	case err != nil:
		return err
	case done:
		state.MembershipFailure = nil
	}
	return s.SaveState(ctx)
}

// Remove takes a step towards removing all that the engine has created. The caller saves the state.
func Remove(ctx context.Context, client Client, request drivers.Request, memory *Memory) (drivers.Progress, error) {
	result, err := client.Engine.Remove(ctx, request)
	newCaller(client, Goal{}, memory).record(result)
	return result.Progress, err
}
