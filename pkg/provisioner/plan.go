package provisioner

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/gates"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/provisioner/topology"
)

// ErrWaiting is Plan's answer for a spec that is valid and names something that does not exist yet, such as a Secret.
var ErrWaiting = errors.New("it would wait")

// Plan says what would be done if a Cluster, a MachineDeployment or a ControlPlane were stored as it is given.
// It changes nothing. The Runtime must be running, and needs no handlers. A refusal is drivers.ErrInvalidConfig, and so is ErrWaiting.
func Plan(ctx context.Context, options Options, object metav1.Object) (v1.Plan, error) {
	switch object := object.(type) {
	case *v1.MachineDeployment:
		return planGroup(options, options.Runtime.MachineDeployments, object, object.Spec.ClusterName)
	case *v1.ControlPlane:
		return planGroup(options, options.Runtime.ControlPlanes, object, object.Spec.ClusterName)
	case *v1.Cluster:
		s := options.scope(object)
		s.OnlyPlanned = true
		plan, err := planCluster(ctx, s)
		return plan, s.Redactor.Error(err)
	}
	return v1.Plan{}, nil
}

func planGroup[T lifecycle.Object](options Options, groups *lifecycle.Kind[T], proposed T, clusterName string) (plan v1.Plan, err error) {
	cluster, exists := options.Runtime.Clusters.Get(proposed.GetNamespace(), clusterName)
	if !exists {
		cluster = &v1.Cluster{}
	}
	s := options.scope(cluster)
	if err := topology.CheckGroupGrowth(s, proposed); err != nil {
		return plan, err
	}
	actions := topology.PlanGroup(s, groups, proposed)
	plan.Actions = slices.Concat(actions.Immediate, actions.Deferred)
	if slices.ContainsFunc(plan.Actions, func(a v1.Action) bool { return a.Verb == v1.VerbReplace }) {
		plan.Held, _ = s.Env().RolloutHold(cluster)
	}
	return plan, nil
}

func planCluster(ctx context.Context, s *scope.Scope) (plan v1.Plan, err error) {
	cluster := s.Cluster
	if s.State, err = s.Store.Load(ctx, cluster.Namespace, cluster.Name); err != nil {
		return plan, err
	}
	in, err := resolve(ctx, s, &memory{})
	switch {
	case err != nil:
		return plan, err
	case len(in.spec.Problems) > 0:
		return plan, drivers.InvalidConfig(validation.Error{Problems: in.spec.Problems})
	case in.spec.Refusal != nil:
		return plan, drivers.InvalidConfig(errors.New(in.spec.Refusal.Message))
	case in.spec.Desired == nil:
		return plan, drivers.InvalidConfig(fmt.Errorf("%w for %s", ErrWaiting, in.earlier.outcome.Waits[0].What))
	}
	if err := topology.CheckClusterGrowth(s, in.spec.Declared); err != nil {
		return plan, err
	}
	work, err := planPhases(phases, func(p phase) ([]v1.Action, error) { return p.plan(ctx, in) })
	if err != nil {
		return plan, err
	}
	change := in.change()
	judged := change.Input(s.Now)
	plan = v1.Plan{Hash: judged.PlanHash, Actions: slices.Concat(change.Guards().Lost(), change.LostSnapshots(), work)}
	switch failure := s.State.Failure; {
	case len(plan.Actions) == 0:
	case policy.Paused(cluster, nil):
		plan.Held = "spec.paused to be lifted"
	case failure != nil && failure.Hash == in.spec.Desired.Hash && failure.NextRetry.IsZero():
		plan.Held = fmt.Sprintf("`%s`, since this spec has failed: %s", remedy.Command(cluster.Namespace, "retry", cluster.Name), failure.Message)
	case s.State.Applied != nil:
		plan.Held = gates.Hold(judged, plan.Actions)
	}
	return plan, nil
}
