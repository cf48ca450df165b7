package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/drivers/rollout"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/effective"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// Apply makes those of the desired writes that the pace allows and that leave the cluster enough workers.
func Apply(ctx context.Context, s *scope.Scope, spec effective.Spec, pace Pace) (scope.Outcome, error) {
	if !managed(spec) || !infrastructureReady(s, spec.Declared) {
		return scope.Outcome{}, nil
	}
	a := applier{scope: s, spec: spec.Declared, pace: pace, workers: newCapacity(s, spec.Declared)}
	err := a.apply(ctx)
	return a.out, err
}

// infrastructureReady keeps machines from being created before the load balancer's endpoint is stored.
func infrastructureReady(s *scope.Scope, spec *v1.ClusterSpec) bool {
	return !slices.ContainsFunc(spec.Machines(), func(config v1.MachineConfig) bool {
		driver, _ := s.Drivers.MachineDriver(config.Driver)
		_, needed := drivers.As[drivers.Infrastructure](driver)
		return needed && !s.State.Infrastructure[config.Driver].Ready
	})
}

type applier struct {
	scope   *scope.Scope
	spec    *v1.ClusterSpec
	pace    Pace
	workers capacity
	out     scope.Outcome
}

func (a *applier) apply(ctx context.Context) (err error) {
	runtime := a.scope.Runtime
	if err := a.workers.recordAwaited(ctx); err != nil {
		return a.out.RequeueOnConflict(err)
	}
	desired := desiredWrites(a.scope, a.spec, a.limits)
	for _, what := range desired.conflicts {
		a.out.WaitForName(what)
	}
	for _, w := range desired.planes {
		err = errors.Join(err, w.apply(ctx, runtime.ControlPlanes, "ControlPlane", &a.out))
	}
	for _, w := range desired.pools {
		a.keepSizeUntilReplaced(w)
		if a.pace.restartForUpgrade(a.scope, w.wanted) && !a.pace.Held {
			// One replacement serves for a new machine config too.
			copyField(w.fields, "machine", &w.wanted.Spec.Template.Spec.MachineConfig, w.spec.Machine)
		}
		err = errors.Join(err, w.apply(ctx, runtime.MachineDeployments, "MachineDeployment", &a.out))
	}
	err = errors.Join(err, a.removePools(ctx, desired.removedPools), a.upgradeOtherPools(ctx))
	for _, plane := range desired.removedPlanes {
		if a.dispensable(plane) && !a.limits(plane).deferDisruptive {
			err = errors.Join(err, runtime.ControlPlanes.Delete(ctx, plane, metav1.DeletePropagationForeground))
		}
	}
	return err
}

func (a *applier) limits(group metav1.Object) limits { return a.pace.limits(a.scope, group) }

func (w write[T]) apply(ctx context.Context, groups *lifecycle.Kind[T], kind string, out *scope.Outcome) (err error) {
	w.wanted.GetAnnotations()[annotationCopied] = encodeCopied(w.fields.next)
	if w.creates() {
		_, err = groups.Create(ctx, w.wanted)
	} else if !equality.Semantic.DeepEqual(w.stored, w.wanted) {
		_, err = groups.Update(ctx, w.wanted)
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		out.Wait("Topology", kind+" "+w.wanted.GetName()+" to be updated")
		out.Requeue(time.Second)
	} else if err != nil {
		return fmt.Errorf("write %s %s: %w", kind, w.wanted.GetName(), err)
	}
	return nil
}

// keepSizeUntilReplaced keeps a pool from shrinking until the workers that replace its machines are available.
func (a *applier) keepSizeUntilReplaced(w poolWrite) {
	if w.creates() || *w.wanted.Spec.Replicas >= *w.stored.Spec.Replicas {
		return
	}
	lacking := a.workers.lacking(w.stored)
	if lacking == "" {
		return
	}
	const what = "%s before pool %s shrinks; `kubectl scale machinedeployments.slipway.dev %[2]s -n %s --replicas %d` shrinks it now"
	a.out.Wait(v1.ReasonPoolCapacity, fmt.Sprintf(what, lacking, w.stored.Name, w.stored.Namespace, *w.wanted.Spec.Replicas))
	w.wanted.Spec.Replicas = new(*w.stored.Spec.Replicas)
	w.fields.postpone("replicas")
	w.fields.postpone("autoscale")
}

// removePools takes away the pools that have left the spec, one after the other as the plan lists them.
func (a *applier) removePools(ctx context.Context, pools []*v1.MachineDeployment) error {
	s := a.scope
	for _, pool := range pools {
		if a.limits(pool).deferDisruptive {
			continue
		}
		machines := s.Env().Candidates(s.Cluster, machinesIn(s, pool), pool.Spec.Strategy.MinReadySeconds)
		mayRunPods := slices.ContainsFunc(machines, func(m rollout.Machine) bool { return m.Joined || m.Unseen })
		if !mayRunPods {
			if err := s.Runtime.MachineDeployments.Delete(ctx, pool, metav1.DeletePropagationForeground); err != nil {
				return err
			}
			continue
		}
		if lacking := a.workers.lacking(pool); lacking != "" {
			const what = "%s before pool %s is removed; `slipway delete pool %[2]s -n %s` removes it now"
			a.out.Wait(v1.ReasonPoolCapacity, fmt.Sprintf(what, lacking, pool.Name, pool.Namespace))
			return nil
		}
		return a.scaleTowardsZero(ctx, pool, machines)
	}
	return nil
}

// scaleTowardsZero takes the next step in a pool's removal. Until the last step, the pool can be added to the spec again.
func (a *applier) scaleTowardsZero(ctx context.Context, pool *v1.MachineDeployment, machines []rollout.Machine) error {
	s := a.scope
	what := fmt.Sprintf("the machines of pool %s, which has left the spec, to be drained and deleted", pool.Name)
	if held := s.Env().DescribeHeld(pool.Namespace, pool.Status.HeldMachines); held != "" {
		what += ": " + held
	} else if laggard := machinegroup.Laggard(machinesIn(s, pool)); laggard != "" {
		what += ": " + laggard
	}
	a.out.Wait("Machines", what)

	record := copied(pool)
	_, pausedIsCopied := record["paused"]
	removal := rollout.Removal{
		Replicas: int(*pool.Spec.Replicas),
		Strategy: pool.Spec.Strategy,
		Machines: machines,
		Begun:    pool.Spec.Paused && !pausedIsCopied,
	}
	size := removal.NextSize()
	if size == removal.Replicas {
		return nil
	}
	pool = pool.DeepCopy()
	pool.Spec.Replicas = new(int32(size))
	// The pool is paused so that no rollout creates machines.
	pool.Spec.Paused = true
	delete(pool.Annotations, v1.AnnotationAutoscaleMin)
	delete(pool.Annotations, v1.AnnotationAutoscaleMax)
	// Without their record, these fields are copied again if the pool comes back.
	delete(record, "replicas")
	delete(record, "autoscale")
	delete(record, "paused")
	pool.Annotations[annotationCopied] = encodeCopied(record)
	_, err := s.Runtime.MachineDeployments.Update(ctx, pool)
	return a.out.RequeueOnConflict(err)
}

// upgradeOtherPools starts the replacements that an upgrade needs in the pools that are not in the spec.
func (a *applier) upgradeOtherPools(ctx context.Context) (err error) {
	s := a.scope
	for _, stored := range s.Pools() {
		if _, inSpec := poolInSpec(s.Cluster, a.spec, stored); inSpec {
			continue
		}
		pool := stored.DeepCopy()
		if !a.pace.restartForUpgrade(s, pool) {
			continue
		}
		// A pool that is being removed is paused, and the upgrade would wait for it forever.
		pool.Spec.Paused = pool.Spec.Paused && !generated(s.Cluster, pool)
		_, writeErr := s.Runtime.MachineDeployments.Update(ctx, pool)
		err = errors.Join(err, a.out.RequeueOnConflict(writeErr))
	}
	return err
}

// dispensable reports whether other members do all that a ControlPlane's machines do, and otherwise adds a wait.
// A deletion cannot be undone, so a mistake in the spec must not start one.
func (a *applier) dispensable(plane *v1.ControlPlane) bool {
	state := a.scope.State
	for _, role := range plane.Spec.Template.Spec.Roles {
		covered := slices.ContainsFunc(a.scope.Machines(), func(m *v1.Machine) bool {
			member, known := state.MemberOf(m)
			return known && member.Joined && m.DeletionTimestamp == nil && m.Spec.HasRole(role) && !metav1.IsControlledBy(m, plane)
		})
		if !covered && role != v1.RoleWorker && state.Initialized {
			const what = "another machine with the role %s before ControlPlane %s, which has left the spec, is deleted"
			a.out.Wait("LastControlPlane", fmt.Sprintf(what, role, plane.Name))
			return false
		}
	}
	return true
}

// AwaitRollouts returns a wait for each group that is not yet as its own spec says.
func AwaitRollouts(planes []*v1.ControlPlane, pools []*v1.MachineDeployment) (out scope.Outcome) {
	await := func(kind string, group metav1.Object, observed int64, list []metav1.Condition) {
		switch ready := conditions.Get(list, v1.ConditionReady); {
		case group.GetDeletionTimestamp() != nil:
			out.Wait("Machines", fmt.Sprintf("%s %s to be deleted", kind, group.GetName()))
		case observed < group.GetGeneration():
			out.Wait("Machines", kind+" "+group.GetName())
		case ready.Status != metav1.ConditionTrue && ready.Reason != "Paused":
			out.Wait("Machines", fmt.Sprintf("%s %s (%s)", kind, group.GetName(), ready.Message))
		}
	}
	for _, plane := range planes {
		await("control plane", plane, plane.Status.ObservedGeneration, plane.Status.Conditions)
	}
	for _, pool := range pools {
		await("pool", pool, pool.Status.ObservedGeneration, pool.Status.Conditions)
	}
	return out
}
