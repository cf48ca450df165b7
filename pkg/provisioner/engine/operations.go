package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

func begun(o *v1.Operation) bool {
	return o.Status.Phase == v1.OperationRunning || o.Status.Phase == v1.OperationHeld
}

// openOperations returns the cluster's unfinished Operations in the order of their turns.
func openOperations(s *scope.Scope) []*v1.Operation {
	return queue(s.Runtime.Operations.InCluster(s.Cluster.Namespace, s.Cluster.Name))
}

// queue sorts the unfinished Operations, oldest first.
// Creation times are in whole seconds, so one that has begun goes before all others. That does not apply to restores, of which the newest wins.
func queue(all []*v1.Operation) []*v1.Operation {
	open := slices.DeleteFunc(all, func(o *v1.Operation) bool { return o.Status.Phase.Final() || o.DeletionTimestamp != nil })
	rank := func(o *v1.Operation) int {
		if begun(o) && o.Spec.Type != v1.OperationRestore {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(open, func(a, b *v1.Operation) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	return open
}

// nextOperation returns the Operation of a queue, which must not be empty, whose turn it is. It returns nil if none may run now.
// obstacle is what the others wait for.
func (g Goal) nextOperation(open []*v1.Operation) (next *v1.Operation, obstacle string) {
	next = cmp.Or(newestRestore(open), open[0])
	switch state := g.State; {
	case next.Spec.Type == v1.OperationRestore && state.Initialized && (state.Running() != nil || g.Desired != nil):
		// A restore preempts all other work.
	case state.Applied == nil:
		return nil, "the cluster to be created"
	case next.Spec.Machine != "" && g.ClosedWindow != "":
		// Work on one machine does not wait for a change that is held until the next window.
	case g.underWay() && state.Busy == "" && next.Status.Phase != v1.OperationRunning:
		if g.ClosedWindow != "" {
			return nil, "an unfinished change, which is held until " + g.ClosedWindow
		}
		return nil, "the change that has begun"
	}
	return next, "the operation " + next.Name
}

// runOperations takes a step of the Operation whose turn it is, and reports whether the engine must get no other call in this reconcile.
func runOperations(ctx context.Context, c *caller) (tookTurn bool, err error) {
	s, state := c.scope, c.goal.State
	operator, able := drivers.As[drivers.Operator](c.client.Engine)
	ops := operations{caller: c, operator: operator}
	for _, o := range openOperations(s) {
		if !able {
			err = errors.Join(err, ops.setStatus(ctx, o, v1.OperationFailed, fmt.Sprintf("the %s engine has no operations", c.client.Engine.Info().Name)))
		} else if o.Spec.Type == v1.OperationResume && state.Applied != nil && state.Busy != v1.OperationRestore {
			err = errors.Join(err, ops.resume(ctx, o))
		}
	}
	open := slices.DeleteFunc(openOperations(s), func(o *v1.Operation) bool { return o.Spec.Type == v1.OperationResume })
	if err != nil || len(open) == 0 || !able {
		return false, err
	}
	next, obstacle := c.goal.nextOperation(open)
	for _, o := range open {
		if o != next && !begun(o) {
			err = errors.Join(err, ops.setStatus(ctx, o, v1.OperationPending, "waiting for "+obstacle))
		}
	}
	if next == nil || err != nil {
		return false, err
	}
	if failure := state.OperationFailure; failure.Blocks(attemptKey(next, c.goal.usable()), s.Now) {
		ops.awaitRetry(next, failure.Message)
		// Any other call would take a rotation past the phase that it is to be held at.
		return state.Busy != "" || state.Applied == nil, nil
	}
	return true, ops.advance(ctx, next)
}

// operations carries out a cluster's Operations.
type operations struct {
	caller   *caller
	operator drivers.Operator
}

func (ops operations) awaitRetry(o *v1.Operation, cause string) {
	c := ops.caller
	what := fmt.Sprintf("the next try at the operation %s: %s", o.Name, cause)
	c.out.WaitForRetry("OperationFailed", what, c.goal.State.OperationFailure, c.scope.Now)
}

// chooseSpec returns the spec that an Operation runs with. It records the node settings that correct a restore as applied.
func (ops operations) chooseSpec(o *v1.Operation) (*store.Spec, purpose) {
	goal, state := ops.caller.goal, ops.caller.goal.State
	if o.Spec.Machine != "" && goal.underWay() {
		return state.Attempt, towardsSpec
	}
	if o.Spec.Type != v1.OperationRestore || goal.Desired == nil {
		return state.Running(), underRunningSpec
	}
	spec, applied := goal.restoreSpec(o)
	if applied != nil {
		state.Applied = applied
		state.OperationFailure = nil
	}
	return spec, towardsSpec
}

func (ops operations) advance(ctx context.Context, o *v1.Operation) error {
	c, s, state := ops.caller, ops.caller.scope, ops.caller.goal.State
	if desired := c.goal.Desired; state.Applied == nil && desired != nil {
		// This is the restore of a cluster that has no applied spec, as when its state is lost.
		state.Driver = desired.Config.Driver
		state.Attempt = desired
		state.Failure = nil
	}
	var last drivers.Result
	operate := func(ctx context.Context, r drivers.Request) (_ drivers.Result, err error) {
		operation := drivers.Operation{ID: string(o.UID), OperationSpec: o.Spec}
		operation.Snapshot = snapshotName(s.Runtime.EtcdSnapshots.InCluster(s.Cluster.Namespace, s.Cluster.Name), o.Spec.Snapshot)
		if o.Spec.KeySecret != "" {
			if operation.SnapshotKey, err = effective.ReadSnapshotKey(ctx, s, o.Spec.KeySecret); err != nil {
				return last, err
			}
		}
		last, err = ops.operator.Operate(ctx, r, operation)
		return last, err
	}
	spec, why := ops.chooseSpec(o)
	done, err := c.step(ctx, operate, spec, why)

	phase, message := v1.OperationRunning, last.Progress.String()
	switch failure, failed := errors.AsType[engineError](err); {
	case failed && errors.Is(failure.error, drivers.ErrInvalidConfig):
		phase, message = v1.OperationFailed, failure.Error()
	case failed:
		key := attemptKey(o, c.goal.usable())
		state.OperationFailure = s.NextFailure(state.OperationFailure, key, "OperationFailed", scope.MemberBackoff, failure.error)
		message = v1.RetryingAfter + failure.Error()
		ops.awaitRetry(o, failure.Error())
	case err != nil:
		return err
	case done:
		phase, message = v1.OperationSucceeded, ""
	case last.Held:
		phase = v1.OperationHeld
	}
	if phase.Final() {
		state.OperationFailure = nil
		c.out.Requeue(0)
	}
	// The engine's result is stored before the status, so that a lost status cannot have the operation done twice.
	if err := s.SaveState(ctx); err != nil {
		return err
	}
	if done && o.Spec.Type == v1.OperationRestore {
		if err := ops.overrule(ctx, o, func(other v1.OperationSpec) bool { return other.Type == v1.OperationRestore }); err != nil {
			return err
		}
	}
	return ops.setStatus(ctx, o, phase, message)
}

// resume takes a node out of maintenance. It waits for no turn, since other work may be waiting for that very node.
func (ops operations) resume(ctx context.Context, o *v1.Operation) error {
	c := ops.caller
	request, err := c.client.Request(ctx, c.goal.State.Applied)
	if err != nil {
		return err
	}
	onSameMachine := func(other v1.OperationSpec) bool {
		return other.Machine == o.Spec.Machine && other.Type != v1.OperationResume
	}
	if err := ops.overrule(ctx, o, onSameMachine); err != nil {
		return err
	}
	result, failure := ops.operator.Operate(ctx, request, drivers.Operation{ID: string(o.UID), OperationSpec: o.Spec})
	c.record(result)
	if err := c.scope.SaveState(ctx); err != nil {
		return err
	}
	switch {
	case errors.Is(failure, drivers.ErrInvalidConfig):
		return ops.setStatus(ctx, o, v1.OperationFailed, failure.Error())
	case failure != nil:
		return failure
	case !result.Progress.Done():
		c.out.Requeue(time.Second)
		return ops.setStatus(ctx, o, v1.OperationRunning, result.Progress.String())
	}
	return ops.setStatus(ctx, o, v1.OperationSucceeded, "")
}

// overrule fails the Operations that would undo the winner, and are no newer than it.
func (ops operations) overrule(ctx context.Context, winner *v1.Operation, match func(v1.OperationSpec) bool) (err error) {
	for _, o := range openOperations(ops.caller.scope) {
		if o.UID != winner.UID && match(o.Spec) && !winner.CreationTimestamp.Before(&o.CreationTimestamp) {
			err = errors.Join(err, ops.setStatus(ctx, o, v1.OperationFailed, "it was overruled by the operation "+winner.Name))
		}
	}
	return err
}

func (ops operations) setStatus(ctx context.Context, o *v1.Operation, phase v1.OperationPhase, message string) error {
	s := ops.caller.scope
	status := v1.OperationStatus{Phase: phase, ObservedGeneration: o.Generation, Message: s.Redactor.Text(message)}
	if o.Status == status {
		return nil
	}
	if phase != o.Status.Phase && phase != v1.OperationPending {
		record := s.Event
		if phase == v1.OperationFailed {
			record = s.Warn
		}
		record(string(o.Spec.Type)+string(phase), strings.TrimSpace("operation "+o.Name+" "+status.Message))
	}
	// A patch meets no conflict, and the UID keeps it from another Operation of that name.
	// It names every field, since a merge patch leaves alone what it does not name.
	const format = `{"metadata":{"uid":%q},"status":{"phase":%q,"observedGeneration":%d,"message":%s}}`
	quoted, _ := json.Marshal(status.Message)
	patch := fmt.Appendf(nil, format, o.UID, status.Phase, status.ObservedGeneration, quoted)
	return ops.caller.out.RequeueOnConflict(s.Runtime.Operations.PatchStatus(ctx, o.Namespace, o.Name, patch))
}

// attemptKey identifies an Operation together with the spec, so that an edit ends the backoff of an Operation that fails.
func attemptKey(operation *v1.Operation, spec *store.Spec) string {
	key := string(operation.UID) + "/"
	if spec != nil {
		key += spec.Hash
	}
	return key
}
