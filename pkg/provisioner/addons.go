package provisioner

import (
	"context"
	"errors"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/kube/applyset/prune"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

func planAddons(_ context.Context, in input) ([]v1.Action, error) {
	return addons.Plan(&in.scope.State.State, in.spec.EngineInfo(), in.scope.Cluster.Name, in.spec.RequestedAddons)
}

// applyAddons applies the add-ons if it is their turn. They fail, and are backed off, separately from the rest of the spec.
func applyAddons(ctx context.Context, in input) (r result, err error) {
	s, state := in.scope, &in.scope.State.State
	if in.spec.Engine == nil {
		return r, nil
	}
	if in.earlier.engine.Maintained && state.Attempt == nil {
		addons.RequestReapply(state)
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

	syncer := addons.Syncer{State: state, Engine: in.spec.EngineInfo(), Connect: workloadClient(s), Save: s.SaveState, Now: s.Now}
	if seen := in.earlier.health.Observation; seen != nil {
		syncer.Lacking = seen.WaitingFor
	}
	synced, err := syncer.Sync(ctx, work)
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
	case synced.Failure != nil:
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

// awaitAddonRetry requeues for the end of the add-ons' backoff. A failure to repair drift is only a wait; any other is the status's failure.
func awaitAddonRetry(s *scope.Scope, spec *store.Spec) (out scope.Outcome) {
	failure := s.State.Addons.Failure
	if addons.Failure(&s.State.State, spec) == nil {
		out.WaitForRetry("Maintenance", "the next try at maintenance: "+failure.Message, failure, s.Now)
	}
	out.RequeueForRetry(failure, s.Now)
	return out
}
