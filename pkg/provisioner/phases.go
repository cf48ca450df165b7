package provisioner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/controllers/policy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/provisioner/snapshots"
	"slipway.dev/slipway/pkg/provisioner/status"
	"slipway.dev/slipway/pkg/provisioner/topology"
)

// phases is the order of a change. A reconcile runs the list, and a plan walks it.
var phases = []phase{
	{name: "record the running spec", run: recordForSnapshots},
	{name: "infrastructure", run: ensureInfrastructure},
	{name: "retry refused add-ons", run: retryAddons, stopsOnError: true},
	{name: "machine groups", run: applyMachineGroups, plan: planMachineGroups},
	{name: "engine", run: applyEngine, plan: planEngine, appliesConfig: true, stopsOnError: true},
	{name: "record the applied spec", run: recordForSnapshots},
	{name: "mark as initialized", run: markInitialized},
	{name: "release machines", run: releaseMachines},
	{name: "kubeconfig", run: publishKubeconfig},
	{name: "snapshot keys", run: publishSnapshotKeys},
	{name: "snapshot requests", run: serveSnapshots},
	{name: "health", run: observeHealth},
	// Add-ons follow the observation, which says whether the Nodes still lack something that an add-on may bring.
	{name: "add-ons", run: applyAddons, plan: planAddons, appliesConfig: true},
	{name: "snapshot copies", run: replicateSnapshots},
	{name: "snapshot list", run: listSnapshots},
	{name: "rollouts", run: awaitRollouts, plan: planRollouts},
}

// phase is one step of a change. The functions in this file hand each package only the inputs that it needs.
type phase struct {
	name string
	run  func(context.Context, input) (result, error)
	// plan lists what run would do for the spec. It changes nothing, and is nil for a phase that does nothing which a person confirms.
	plan func(context.Context, input) ([]v1.Action, error)
	// appliesConfig marks a phase whose actions follow from the spec's configuration, and not from its machine groups.
	// The gates hold those actions together, and only until the configuration has been attempted.
	appliesConfig bool
	// stopsOnError ends the reconcile. After an error of any other phase, the later ones run.
	stopsOnError bool
}

// input is what a phase gets. It is passed by value: a phase tells later ones something only through its result and the stored state.
type input struct {
	scope  *scope.Scope
	memory *memory
	spec   effective.Spec
	hold   hold
	// earlier merges the results of the phases before this one.
	earlier result
}

// result is what a phase returns. Apart from the outcome, each field comes from one phase.
type result struct {
	outcome scope.Outcome
	// engine starts as the members that the reconcile has found, and the engine phase replaces it.
	engine    *engine.Result
	health    engine.Health
	snapshots snapshots.Unfinished
	addons    *status.Addons
}

func (r *result) add(later result) {
	r.outcome.Add(later.outcome)
	r.engine = cmp.Or(later.engine, r.engine)
	r.health = cmp.Or(later.health, r.health)
	r.addons = cmp.Or(later.addons, r.addons)
	if later.snapshots != nil {
		r.snapshots = later.snapshots
	}
}

func (in input) client() engine.Client {
	return engine.Client{Scope: in.scope, Engine: in.spec.Engine, Members: in.earlier.engine.Members}
}

func (in input) goal() engine.Goal {
	return engine.Goal{State: &in.scope.State.State, Desired: in.spec.Desired, Held: in.hold.config, ClosedWindow: in.hold.closedWindow, Now: in.scope.Now}
}

// runPhases returns the merged results, and whether every phase has run.
func runPhases(ctx context.Context, list []phase, in input) (all result, finished bool, err error) {
	for _, p := range list {
		found, phaseErr := p.run(ctx, in)
		in.earlier.add(found)
		err = errors.Join(err, phaseErr)
		if phaseErr != nil && p.stopsOnError {
			return in.earlier, false, err
		}
	}
	return in.earlier, true, err
}

// planPhases returns, in order, the actions that planOf gives for each phase that has a plan.
// If two phases would replace the same machine, the first replacement serves for both.
func planPhases(list []phase, planOf func(phase) ([]v1.Action, error)) (all []v1.Action, err error) {
	for _, p := range list {
		if p.plan == nil {
			continue
		}
		actions, err := planOf(p)
		if err != nil {
			return nil, err
		}
		earlier := all
		for _, action := range actions {
			replaced := func(other v1.Action) bool { return other.Verb == v1.VerbReplace && other.Target == action.Target }
			if action.Verb != v1.VerbReplace || !slices.ContainsFunc(earlier, replaced) {
				all = append(all, action)
			}
		}
	}
	return all, nil
}

func recordForSnapshots(_ context.Context, in input) (r result, err error) {
	state := &in.scope.State.State
	snapshots.RecordKeys(state, in.scope.Cluster)
	in.scope.Redactor.Add(state.SnapshotKeys...)
	if snapshots.RecordSpec(state, in.spec, in.hold.plan != nil) {
		r.outcome.Requeue(0)
	}
	return r, nil
}

func ensureInfrastructure(ctx context.Context, in input) (r result, err error) {
	infra := infrastructure{scope: in.scope, members: in.earlier.engine.Members}
	r.outcome, err = infra.ensure(ctx, in.spec, &in.memory.infrastructureChecked)
	return r, err
}

func applyMachineGroups(ctx context.Context, in input) (r result, err error) {
	goal := in.goal()
	pace := topology.Pace{Held: in.hold.plan != nil, EngineBusy: goal.Busy() && !in.memory.engine.Blocked, UpgradingWorkers: goal.UpgradingWorkers()}
	r.outcome, err = topology.Apply(ctx, in.scope, in.spec, pace)
	return r, err
}

func planMachineGroups(_ context.Context, in input) ([]v1.Action, error) {
	return topology.Plan(in.scope, in.spec).Immediate, nil
}

func applyEngine(ctx context.Context, in input) (result, error) {
	work := engine.Input{Client: in.client(), Goal: in.goal(), Declared: in.spec.Declared, LacksPrerequisite: in.earlier.outcome.LacksPrerequisite()}
	members, outcome, err := engine.Apply(ctx, work, &in.memory.engine)
	return result{outcome: outcome, engine: &members}, err
}

func planEngine(ctx context.Context, in input) ([]v1.Action, error) {
	return in.client().Plan(ctx, in.spec.Desired)
}

// markInitialized records on the Cluster that it has held data, so that this is known even if its state is lost.
func markInitialized(ctx context.Context, in input) (result, error) {
	cluster := in.scope.Cluster
	if !in.scope.State.Initialized || policy.Marked(cluster, v1.AnnotationInitialized) {
		return result{}, nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:"true"}}}`, cluster.UID, v1.AnnotationInitialized)
	patched, err := in.scope.Runtime.Clusters.Patch(ctx, cluster.Namespace, cluster.Name, patch)
	if err == nil && patched.Generation == cluster.Generation {
		cluster.ObjectMeta = patched.ObjectMeta
	}
	return result{}, err
}

func releaseMachines(ctx context.Context, in input) (result, error) {
	return result{}, engine.ReleaseLeavers(ctx, in.scope)
}

func publishKubeconfig(ctx context.Context, in input) (r result, err error) {
	r.outcome, err = kubeconfigSecret{in.scope}.publish(ctx, in.spec.Declared.Engine.CredentialSecret)
	return r, err
}

func publishSnapshotKeys(ctx context.Context, in input) (r result, err error) {
	r.outcome, err = snapshots.PublishKeys(ctx, in.scope)
	return r, err
}

func serveSnapshots(ctx context.Context, in input) (r result, err error) {
	r.snapshots, r.outcome = snapshots.Serve(ctx, in.client())
	return r, nil
}

func observeHealth(ctx context.Context, in input) (r result, err error) {
	r.health, r.outcome = engine.Observe(ctx, in.client(), &in.memory.engine)
	return r, nil
}

func replicateSnapshots(ctx context.Context, in input) (r result, err error) {
	r.outcome, err = snapshots.Replicate(ctx, in.earlier.health.Poll)
	return r, err
}

func listSnapshots(ctx context.Context, in input) (r result, err error) {
	r.outcome, err = snapshots.List(ctx, in.client(), in.earlier.health.Observation, in.earlier.snapshots)
	return r, err
}

// awaitRollouts follows the groups' own controllers, which replace and delete machines once the engine's work is done.
func awaitRollouts(_ context.Context, in input) (result, error) {
	return result{outcome: topology.AwaitRollouts(in.scope.ControlPlanes(), in.scope.Pools())}, nil
}

func planRollouts(_ context.Context, in input) ([]v1.Action, error) {
	return topology.Plan(in.scope, in.spec).Deferred, nil
}
