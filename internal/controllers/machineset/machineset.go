// Package machineset is the MachineSet controller. It maintains a number of identical Machines.
package machineset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/drivers/rollout"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// burst is the most Machines that one reconcile creates or deletes.
const burst = 100

type controller struct{ machinegroup.Env }

// Register adds the controller.
func Register(env machinegroup.Env) {
	env.MachineSets.Handle(lifecycle.Handlers[*v1.MachineSet]{
		Prepare: func(set *v1.MachineSet) { machinegroup.Belong(env, &set.ObjectMeta, set.Spec.ClusterName) },
		Change:  controller{env}.reconcile,
		Progress: func(before, after *v1.MachineSet) bool {
			return machinegroup.OnlyProgress(before.Status.Conditions, after.Status.Conditions)
		},
	})
	machinegroup.FollowCluster(env, env.MachineSets, func(before, after *v1.Cluster) bool { return before.Protected() != after.Protected() })
	env.Machines.Watch(func(before, after *v1.Machine) {
		machinegroup.EnqueueClaimants(env.MachineSets, "MachineSet", cmp.Or(after, before).Spec.ClusterName, before, after)
	})
}

func (c controller) reconcile(ctx context.Context, set *v1.MachineSet) (result lifecycle.Result, err error) {
	cluster, reason, message := c.Hold(set, set.Spec.ClusterName)
	if problems := validation.MachineSet(set, c.Drivers); len(problems) > 0 {
		reason, message = v1.ReasonInvalidConfiguration, validation.Text(problems)
	}
	if reason == "" {
		result.After, err = c.scale(ctx, cluster, set)
	}
	machines := c.MachinesOf(set, set.Spec.ClusterName)
	views, next := c.View(machines, set.Spec.MinReadySeconds)
	status := &set.Status
	status.ObservedGeneration, status.Selector = set.Generation, metav1.FormatLabelSelector(&set.Spec.Selector)
	status.Replicas, status.ReadyReplicas, status.AvailableReplicas = machinegroup.Count(views)
	sizing := rollout.Pool{Strategy: v1.Strategy{DeletePolicy: set.Spec.DeletePolicy}, Sets: []rollout.Set{{Machines: views}}}
	held := rollout.Held(sizing, []int{int(*set.Spec.Replicas)})
	switch wanted := *set.Spec.Replicas; {
	case err != nil:
		reason, message = v1.ReasonError, err.Error()
	case reason == "" && len(held) > 0:
		reason, message = v1.ReasonLocalVolumes, c.DescribeHeld(set.Namespace, held)
	case reason == "" && (status.AvailableReplicas != wanted || len(machines) != int(wanted)):
		reason, message = "Scaling", fmt.Sprintf("%d of %d machines are available", status.AvailableReplicas, wanted)
	}
	conditions.Set(&status.Conditions, set.Generation, v1.ConditionReady, reason == "", cmp.Or(reason, "Ready"), message)
	result.After = machinegroup.Soonest(result.After, next)
	return result, err
}

func (c controller) scale(ctx context.Context, cluster *v1.Cluster, set *v1.MachineSet) (again time.Duration, err error) {
	machines, err := machinegroup.Claim(ctx, c.Env, c.MachineSets, set, "MachineSet", set.Spec.Selector, c.Machines, cluster.Name)
	if err != nil {
		return 0, err
	}
	if err := c.Propagate(ctx, machines, set.Spec.Template); err != nil {
		return 0, err
	}
	victims := rollout.Victims(c.Candidates(cluster, machines, set.Spec.MinReadySeconds), set.Spec.DeletePolicy)
	surplus := len(victims) - int(*set.Spec.Replicas)
	for _, victim := range victims[:max(0, min(surplus, burst))] {
		// A deletion cannot be undone, so do not start one that local volumes would block.
		if victim.HoldsData {
			continue
		}
		m := machines[slices.IndexFunc(machines, func(m *v1.Machine) bool { return m.Name == victim.Name })]
		err = errors.Join(err, c.Machines.Delete(ctx, m, metav1.DeletePropagationBackground))
		c.Events.Eventf(set, corev1.EventTypeNormal, "Deleted", "deleted machine %s", m.Name)
	}
	if surplus >= 0 || policy.Marked(set, machinegroup.AnnotationRetired) {
		return 0, err
	}
	if current, err := machinegroup.CacheComplete(ctx, c.Env, c.MachineSets, set, cluster.Name, machines); !current || err != nil {
		return time.Second, err
	}
	for range min(-surplus, burst, c.room(cluster, set, len(victims))) {
		m, err := c.Machines.Create(ctx, c.NewMachine(set, "MachineSet", cluster.Name, set.Spec.Template))
		if err != nil {
			return 0, fmt.Errorf("create a Machine: %w", err)
		}
		c.Events.Eventf(set, corev1.EventTypeNormal, "Created", "created machine %s", m.Name)
	}
	return 0, nil
}

// room returns how many Machines a set may create now. Under deletionProtection, deleted
// Machines stay in service until they are replaced, so they count towards the pool's surge.
func (c controller) room(cluster *v1.Cluster, set *v1.MachineSet, active int) int {
	if !cluster.Protected() {
		return burst
	}
	surge := 0
	if pool, ok := c.MachineDeployments.Get(set.Namespace, machinegroup.ControllerName(set, "MachineDeployment")); ok {
		surge, _ = rollout.Limits(pool.Spec.Strategy, int(*pool.Spec.Replicas))
	}
	// With a surge of zero, a pool that is short of machines could neither create one nor delete one.
	room := int(*set.Spec.Replicas) + max(surge, 1) - active
	for _, m := range c.Machines.InCluster(set.Namespace, cluster.Name) {
		// The garbage collector may have yet to delete the Machines of an earlier set of this name.
		replaced := m.DeletionTimestamp != nil || machinegroup.ControllerName(m, "MachineSet") == set.Name && !metav1.IsControlledBy(m, set)
		if replaced && conditions.True(m.Status.Conditions, v1.ConditionNodeReady) && machinegroup.Selects(set.Spec.Selector, m) {
			room--
		}
	}
	return room
}
