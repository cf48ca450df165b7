package provisioner

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/provisioner/status"
	"slipway.dev/slipway/pkg/store"
)

func planAddons(_ context.Context, in input) ([]v1.Action, error) {
	return addons.Plan(&in.scope.State.State, in.spec.EngineInfo(), in.scope.Cluster.Name, in.spec.Desired)
}

// applyAddons records what has become of the add-ons, applies the manifests if it is their turn, and has the charts deployed.
func applyAddons(ctx context.Context, in input) (r result, err error) {
	s, state := in.scope, &in.scope.State.State
	if in.spec.Engine == nil {
		return r, nil
	}
	r.addons = &status.Addons{}
	if state.Addons == nil {
		return r, nil
	}
	tracker, wasApplied := in.tracker(), in.spec.Reached(state)
	wasPending := state.Attempt != nil && addons.Pending(state, state.Attempt)
	connectBackground(in)
	if timeout := tracker.Collect(); timeout > 0 {
		r.outcome.Requeue(timeout)
	}
	failure := state.Failure
	outcome, err := syncManifests(ctx, in)
	r.outcome.Add(outcome)
	if err != nil {
		return result{outcome: r.outcome}, err
	}
	plan, err := tracker.Advance(ctx, s.SaveState)
	if plan.RequeueAfter > 0 {
		r.outcome.Requeue(plan.RequeueAfter)
	}

	statuses := tracker.Statuses(plan.Activities)
	r.addons, outcome = status.OfAddons(s.Cluster, statuses)
	r.outcome.Add(outcome)
	// The engine may be on a further try, which keeps the last failure. A manifest may also have failed this one just now.
	engineWaits := in.earlier.engine.Addons.When != "" && state.Failure == failure
	if cause := failedReplacement(state, statuses); cause != nil && engineWaits {
		failAttempt(s, addons.Result{Failure: cause})
		r.outcome.Requeue(0)
	}
	if wasPending && !addons.Pending(state, state.Attempt) || !wasApplied && in.spec.Reached(state) {
		// The engine, or an approval that is to expire, may be waiting for this.
		r.outcome.Requeue(0)
	}
	return r, err
}

// connectBackground gives the work in the background the cluster's present client.
func connectBackground(in input) {
	s, background := in.scope, &in.memory.addons
	if !in.hold.config {
		background.ForgetPlans()
	}
	if client, err := workloadClient(s); err == nil {
		clusters, namespace, name := s.Runtime.Clusters, s.Cluster.Namespace, s.Cluster.Name
		background.Connect(s.Life, client, s.Clock, func() { clusters.Enqueue(namespace, name) })
	}
}

func (in input) tracker() addons.Tracker {
	s, seen := in.scope, in.earlier.health.Observation
	recorder := releases.Recorder{
		Record: s.State.Addons,
		NextFailure: func(last *store.Failure, hash, reason string, cause error) *store.Failure {
			return s.NextFailure(last, hash, reason, scope.SpecBackoff, cause)
		},
		Event: s.Record,
	}
	return addons.Tracker{
		State: &s.State.State, Engine: in.spec.EngineInfo(), Background: &in.memory.addons, Recorder: recorder, Now: s.Now,
		Desired: in.spec.Desired, Sources: in.spec.Charts, ClosedWindow: in.hold.closedWindow, Mask: s.Redactor.Text,
		NodesUnready: seen == nil || seen.WaitingFor != "" || seen.ReadyNodes < seen.TotalNodes || s.State.Applied == nil,
	}
}

func syncManifests(ctx context.Context, in input) (scope.Outcome, error) {
	s, state := in.scope, &in.scope.State.State
	change := addons.Change{Due: in.goal().Due() != nil, Held: in.hold.config}
	work, due := addons.Next(state, in.spec.EngineInfo(), in.earlier.engine.Addons, change)
	if !due {
		return scope.Outcome{}, nil
	}
	if state.Addons.Failure.Blocks(work.Spec.Hash, s.Now) {
		return awaitAddonRetry(s), nil
	}
	synced, err := in.syncer().Sync(ctx, work)
	if errors.Is(ctx.Err(), context.Canceled) {
		// The server is stopping, which is no fault of the add-ons.
		return scope.Outcome{}, ctx.Err()
	}
	return recordAddonResult(s, work.Spec, synced), err
}

// failedReplacement returns why a change that disables a built-in component cannot have its add-ons, or nil.
func failedReplacement(state *store.State, statuses []addons.Status) error {
	if state.Attempt == nil || !addons.ReplacesBuiltIn(state, state.Attempt) || !addons.Pending(state, state.Attempt) {
		return nil
	}
	for _, addon := range statuses {
		if addon.State == v1.AddonFailed || addon.Reason == addons.ReasonChart {
			cause := fmt.Errorf("addon %s, which may replace a component that the spec disables: %s", addon.Name, addon.Message)
			return drivers.Explain(cause, v1.Wait{Addon: addon.Name})
		}
	}
	return nil
}

// retryAddons tries the add-ons of a change that was rolled back for them, whenever its backoff ends.
// While they are still refused it renews the backoff, so that no node restarts for a change that would fail again.
func retryAddons(ctx context.Context, in input) (r result, err error) {
	s, state := in.scope, &in.scope.State.State
	if in.spec.Engine == nil || !addons.RetryAlone(state, in.goal().Due()) {
		return r, nil
	}
	synced, err := in.syncer().Sync(ctx, addons.Work{Spec: state.Attempt, Timing: addons.Timing{When: drivers.AddonsEarly}})
	if err != nil || errors.Is(ctx.Err(), context.Canceled) {
		return r, cmp.Or(err, ctx.Err())
	}
	cause := cmp.Or(synced.Failure, synced.EarlyRefusal)
	if !synced.Progress.Done() {
		cause = errors.New("its add-ons wait for " + synced.Progress.WaitingFor)
	}
	if cause == nil && addons.ReplacesBuiltIn(state, state.Attempt) && !releases.Deployed(state.Addons, state.Attempt) {
		cause = errors.New("its charts, which may replace a component that the spec disables, are not deployed")
	}
	if cause == nil {
		state.Addons.Resumed = true
	} else {
		backOffAttempt(s, cause)
	}
	return r, nil
}

func (in input) syncer() addons.Syncer {
	s := in.scope
	syncer := addons.Syncer{State: &s.State.State, Engine: in.spec.EngineInfo(), Now: s.Now}
	syncer.Connect = func(ctx context.Context) (prune.Client, error) {
		client, err := workloadClient(s)
		if err == nil {
			_, err = client.Version(ctx)
		}
		return client, err
	}
	syncer.Save = func(ctx context.Context) error {
		// An add-on that is about to change must not be repaired to what it was.
		in.tracker().Watch()
		return s.SaveState(ctx)
	}
	if seen := in.earlier.health.Observation; seen != nil {
		syncer.Lacking = seen.WaitingFor
	}
	return syncer
}

// workloadClient returns a client with the kubeconfig that the cluster's engine has given. It dials nothing.
func workloadClient(s *scope.Scope) (workload.Client, error) {
	access := s.State.Access
	if access == nil || access.Kubeconfig == "" {
		return nil, errors.New("the engine has given no kubeconfig, which add-ons need")
	}
	return s.Workloads.Get(s.Ref(), []byte(access.Kubeconfig))
}

// recordAddonResult records the events and the failure of a try at a spec's add-ons, and returns what is left to wait for.
func recordAddonResult(s *scope.Scope, spec *store.Spec, synced addons.Result) (out scope.Outcome) {
	for _, event := range synced.Events {
		s.Record(event)
	}
	switch record := s.State.Addons; {
	case synced.Failure != nil && spec == s.State.Attempt && s.State.Applied != nil:
		failAttempt(s, synced)
		out.Requeue(0)
	case synced.Failure != nil:
		// The engine is done, or the cluster is new, so there is nothing to roll back. The add-ons are backed off by themselves.
		record.Failure = s.NextFailure(record.Failure, spec.Hash, "UpdateFailed", scope.SpecBackoff, synced.Failure)
		s.Warn(record.Failure.Reason, record.Failure.Message)
		return awaitAddonRetry(s)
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

// awaitAddonRetry requeues for the end of the manifests' backoff.
func awaitAddonRetry(s *scope.Scope) (out scope.Outcome) {
	out.RequeueForRetry(s.State.Addons.Failure, s.Now)
	return out
}
