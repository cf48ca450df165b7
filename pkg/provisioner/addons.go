package provisioner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/kube/applyset/prune"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// addonRepairEvery is how often the add-ons are applied again while the Nodes lack something that one of them may bring.
const addonRepairEvery = 30 * time.Second

func planAddons(_ context.Context, in input) ([]v1.Action, error) {
	return addons.Plan(&in.scope.State.State, in.spec.EngineInfo(), in.scope.Cluster.Name, in.spec.RequestedAddons)
}

// applyAddons applies the add-ons if it is their turn.
func applyAddons(ctx context.Context, in input) (r result, err error) {
	s, state := in.scope, &in.scope.State.State
	if in.spec.Engine == nil {
		return r, nil
	}
	lacking := ""
	if seen := in.earlier.health.Observation; seen != nil {
		lacking = seen.WaitingFor
	}
	// Maintenance may not finish while a Node waits for an add-on that someone has deleted.
	repairDue := lacking != "" && s.Now.Sub(in.memory.addonsRepaired) >= addonRepairEvery
	if state.Attempt == nil && (in.earlier.engine.Maintained || repairDue) {
		addons.RequestReapply(state)
		in.memory.addonsRepaired = s.Now
	}
	change := addons.Change{Due: in.goal().Due() != nil, Held: in.hold.config}
	work, due := addons.Next(state, in.spec.EngineInfo(), in.earlier.engine.Addons, change)
	if !due {
		return r, nil
	}
	if state.Addons.Failure.Blocks(work.Spec.Hash, s.Now) {
		r.outcome = awaitAddonRetry(s, work.Spec)
		return r, nil
	}

	synced, err := in.syncer(lacking).Sync(ctx, work)
	if errors.Is(ctx.Err(), context.Canceled) {
		// The server is stopping, which is no fault of the add-ons.
		return r, ctx.Err()
	}
	r.outcome = recordAddonResult(s, work.Spec, synced)
	if addons.Applied(state, work.Spec.Config.Addons) && synced.Progress.Done() {
		// The engine, or an approval that is to expire, may be waiting for this.
		r.outcome.Requeue(0)
	}
	return r, err
}

// retryAddons tries the add-ons of a change that was rolled back for them, whenever its backoff ends.
// While they are still refused it renews the backoff, so that no node restarts for a change that would fail again.
func retryAddons(ctx context.Context, in input) (r result, err error) {
	s, state := in.scope, &in.scope.State.State
	if in.spec.Engine == nil || !addons.RetryAlone(state, in.goal().Due()) {
		return r, nil
	}
	synced, err := in.syncer("").Sync(ctx, addons.Work{Spec: state.Attempt, Timing: addons.Timing{When: drivers.AddonsEarly}})
	if err != nil || errors.Is(ctx.Err(), context.Canceled) {
		return r, cmp.Or(err, ctx.Err())
	}
	cause := cmp.Or(synced.Failure, synced.EarlyRefusal)
	if !synced.Progress.Done() {
		cause = errors.New("its add-ons wait for " + synced.Progress.WaitingFor)
	}
	if cause == nil {
		state.Addons.Resumed = true
	} else {
		backOffAttempt(s, cause)
	}
	return r, nil
}

func (in input) syncer(lacking string) addons.Syncer {
	s := in.scope
	return addons.Syncer{State: &s.State.State, Engine: in.spec.EngineInfo(), Connect: workloadClient(s), Save: s.SaveState, Lacking: lacking, Now: s.Now}
}

// workloadClient returns what connects to the cluster's API server with the kubeconfig that its engine has given.
func workloadClient(s *scope.Scope) func(context.Context) (prune.Client, error) {
	return func(ctx context.Context) (prune.Client, error) {
		access := s.State.Access
		if access == nil || access.Kubeconfig == "" {
			return nil, errors.New("the engine has given no kubeconfig, which add-ons need")
		}
		client, err := s.Workloads.Get(s.Ref(), []byte(access.Kubeconfig))
		if err == nil {
			_, err = client.Version(ctx)
		}
		return client, err
	}
}

// recordAddonResult records the events and the failure of a try at a spec's add-ons, and returns what is left to wait for.
func recordAddonResult(s *scope.Scope, spec *store.Spec, synced addons.Result) (out scope.Outcome) {
	for _, event := range synced.Events {
		s.Event(event.Reason, s.Redactor.Text(event.Message))
	}
	switch record := s.State.Addons; {
	case synced.Failure != nil && spec == s.State.Attempt && s.State.Applied != nil:
		failAttempt(s, synced)
		out.Requeue(0)
	case synced.Failure != nil:
		// The engine is done, or the cluster is new, so there is nothing to roll back. The add-ons are backed off by themselves.
		reason := "UpdateFailed"
		if addons.Applied(&s.State.State, spec.Config.Addons) {
			reason = "MaintenanceFailed"
		}
		record.Failure = s.NextFailure(record.Failure, spec.Hash, reason, scope.SpecBackoff, synced.Failure)
		s.Warn(record.Failure.Reason, record.Failure.Message)
		return awaitAddonRetry(s, spec)
	case !synced.Progress.Done():
		wait := scope.Wait{Reason: scope.ReasonAddons, What: synced.Progress.WaitingFor}
		if synced.Wait != nil {
			wait.Report = &waits.FromEngine([]v1.Wait{*synced.Wait})[0]
		}
		out.Waits = append(out.Waits, wait)
		out.RequeueForProgress(synced.Progress)
	}
	return out
}

// failAttempt fails a change whose engine waits for its add-ons, so that the nodes are rolled back. They may depend on an add-on,
// such as one that replaces kube-proxy.
func failAttempt(s *scope.Scope, synced addons.Result) {
	state, record, cause := s.State, s.State.Addons, synced.Failure
	if !engine.DifferOnlyInAddons(state.Applied, state.Attempt) {
		acceptedAlone := record.Resumed && record.RolledBack == state.Attempt.Hash && state.Failure != nil
		if acceptedAlone || synced.PruneRefused {
			// A retry of the add-ons alone, which prunes nothing, would prove nothing. Each further try could restart the nodes twice more.
			cause = drivers.InvalidConfig(cause)
		}
		record.RolledBack, record.Resumed = state.Attempt.Hash, false
	}
	backOffAttempt(s, cause)
}

func backOffAttempt(s *scope.Scope, cause error) {
	state := s.State
	state.Failure = s.NextFailure(state.Failure, state.Attempt.Hash, "UpdateFailed", scope.SpecBackoff, cause)
	s.Warn(state.Failure.Reason, state.Failure.Message)
}

// awaitAddonRetry requeues for the end of the add-ons' backoff. A failure to repair drift is only a wait; any other is the status's failure.
func awaitAddonRetry(s *scope.Scope, spec *store.Spec) (out scope.Outcome) {
	failure := s.State.Addons.Failure
	if addons.Failure(&s.State.State, spec) == nil {
		out.WaitForRetry("Maintenance", "the next try at maintenance: "+failure.Message, failure, s.Now)
	}
	out.RequeueForRetry(failure, s.Now)
	return out
}
