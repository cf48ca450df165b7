// Package machinedeployment is the MachineDeployment controller. It keeps a
// MachineSet per template, moves machines between them, and replaces those that are unhealthy.
package machinedeployment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/rollout"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	kind                    = "MachineDeployment"
	defaultProgressDeadline = 30 * time.Minute
)

// Register adds the controller.
func Register(env machinegroup.Env) {
	env.MachineDeployments.Handle(lifecycle.Handlers[*v1.MachineDeployment]{
		Prepare: func(pool *v1.MachineDeployment) { machinegroup.Belong(env, &pool.ObjectMeta, pool.Spec.ClusterName) },
		Change: func(ctx context.Context, pool *v1.MachineDeployment) (lifecycle.Result, error) {
			p := &pass{Env: env, pool: pool}
			err := p.change(ctx)
			return lifecycle.Result{After: p.after}, err
		},
		Progress: func(before, after *v1.MachineDeployment) bool {
			return machinegroup.UnderWay(before.Status.Conditions, after.Status.Conditions)
		},
	})
	machinegroup.FollowCluster(env, env.MachineDeployments, func(before, _ *v1.Cluster) bool {
		return slices.ContainsFunc(before.Status.Members, func(m v1.MemberStatus) bool { return m.Restarting })
	})
	env.MachineSets.Watch(func(before, after *v1.MachineSet) {
		machinegroup.EnqueueClaimants(env.MachineDeployments, kind, cmp.Or(after, before).Spec.ClusterName, before, after)
	})
	env.Machines.Watch(func(before, after *v1.Machine) {
		m := cmp.Or(after, before)
		if set, ok := env.MachineSets.Get(m.Namespace, machinegroup.ControllerName(m, "MachineSet")); ok && machinegroup.ControllerName(set, kind) != "" {
			env.MachineDeployments.Enqueue(m.Namespace, machinegroup.ControllerName(set, kind))
		}
	})
}

// pass is one run of the handler over one MachineDeployment.
type pass struct {
	machinegroup.Env
	pool *v1.MachineDeployment
	// waitingFor is the rollout's word, and held the health check's.
	waitingFor, held string
	// stalled is true if remediation has stopped.
	stalled bool
	// heldMachines would be deleted now, but for the volumes on their nodes.
	heldMachines []string
	// hold is what the cluster has its rollouts wait for.
	hold  string
	after time.Duration
}

func (p *pass) change(ctx context.Context) (err error) {
	cluster, reason, message := p.Hold(p.pool, p.pool.Spec.ClusterName)
	if problems := validation.MachineDeployment(p.pool, p.Drivers); len(problems) > 0 {
		reason, message = v1.ReasonInvalidConfiguration, validation.Text(problems)
	}
	if reason == "" {
		err = p.keepSets(ctx, cluster)
		if err == nil {
			err = p.heal(ctx, cluster)
		}
	}
	if apierrors.IsConflict(err) {
		err, p.after = nil, 50*time.Millisecond
	}
	if err != nil {
		reason, message = v1.ReasonError, err.Error()
	}
	p.report(reason, message)
	return err
}

// machines returns the pool's Machines, and how many of the active ones have the present template.
func (p *pass) machines() (all []*v1.Machine, views []rollout.Machine, updated int32) {
	for _, set := range p.MachineSets.InCluster(p.pool.Namespace, p.pool.Spec.ClusterName) {
		if !metav1.IsControlledBy(set, p.pool) {
			continue
		}
		machines := p.MachinesOf(set, set.Spec.ClusterName)
		seen, next := p.View(machines, p.pool.Spec.Strategy.MinReadySeconds)
		if machinegroup.Hash(set.Spec.Template) == machinegroup.Hash(p.pool.Spec.Template) {
			updated += int32(len(rollout.Active(seen)))
		}
		all, views, p.after = append(all, machines...), append(views, seen...), machinegroup.Soonest(p.after, next)
	}
	return all, views, updated
}

func (p *pass) heal(ctx context.Context, cluster *v1.Cluster) (err error) {
	machines, views, _ := p.machines()
	healer := machinegroup.Healer{Env: p.Env, Cluster: cluster, Owner: &p.pool.ObjectMeta, Check: p.pool.Spec.HealthCheck, Template: p.pool.Spec.Template}
	verdict := healer.Judge(ctx, views)
	if p.held, p.after = verdict.Held, machinegroup.Soonest(p.after, verdict.Recheck); p.held != "" {
		p.after = machinegroup.Soonest(p.after, 15*time.Second)
	}
	p.stalled = verdict.Stalled
	p.heldMachines = append(p.heldMachines, verdict.HoldingData...)
	if healer.Record(views, verdict.Replace) {
		if err := p.MachineDeployments.Save(ctx, p.pool); err != nil {
			return err
		}
	}
	for _, victim := range verdict.Replace {
		m := machines[slices.IndexFunc(machines, func(m *v1.Machine) bool { return m.Name == victim.Name })]
		p.Events.Eventf(p.pool, corev1.EventTypeWarning, "Replacing", "replacing machine %s: %s", m.Name, victim.Reason)
		err = errors.Join(err, p.Machines.Delete(ctx, m, metav1.DeletePropagationBackground))
	}
	return err
}

func (p *pass) report(reason, message string) {
	pool, status := p.pool, &p.pool.Status
	machines, views, updated := p.machines()
	status.ObservedGeneration, status.Selector, status.UpdatedReplicas = pool.Generation, metav1.FormatLabelSelector(&pool.Spec.Selector), updated
	status.Replicas, status.ReadyReplicas, status.AvailableReplicas = machinegroup.Count(views)
	wanted := *pool.Spec.Replicas
	whole, outdated := status.AvailableReplicas >= wanted && len(machines) == int(status.AvailableReplicas), updated != status.Replicas
	slices.Sort(p.heldMachines)
	status.HeldMachines = slices.Compact(p.heldMachines)
	switch {
	case reason != "":
	case len(status.HeldMachines) > 0:
		reason, message = v1.ReasonLocalVolumes, p.DescribeHeld(pool.Namespace, status.HeldMachines)
	case whole && status.Replicas == wanted && outdated && pool.Spec.Paused:
		reason, message = "Paused", "paused, with outdated machines left"
	case whole && status.Replicas == wanted && (!outdated || pool.Spec.Strategy.Type == v1.StrategyOnDelete):
	default:
		reason, message = "Scaling", fmt.Sprintf("%d of %d machines are available", status.AvailableReplicas, wanted)
		if outdated && p.waitingFor != "" && !pool.Spec.Paused {
			reason, message = "RollingOut", fmt.Sprintf("%d of %d machines are updated; waiting for %s", updated, wanted, p.waitingFor)
		}
		if reason == "Scaling" && p.stalled {
			reason = machinegroup.ReasonRemediationStopped
		}
		if reason == "RollingOut" && p.hold != "" {
			reason = "Held"
		}
		if reason == "RollingOut" && p.overdue(machines) {
			reason, message = "ProgressDeadlineExceeded", "the rollout has made no progress within its deadline: "+message
		}
		for _, detail := range []string{machinegroup.Laggard(machines), p.held} {
			if detail != "" {
				message += "; " + detail
			}
		}
	}
	last := conditions.Get(status.Conditions, v1.ConditionReady)
	if last.Reason != reason && (reason == "ProgressDeadlineExceeded" || reason == v1.ReasonLocalVolumes) {
		p.Events.Event(pool, corev1.EventTypeWarning, reason, message)
	}
	// The deadline runs from the end of a hold.
	if isHold(last.Reason) && reason != last.Reason {
		status.Conditions = nil
	}
	conditions.Set(&status.Conditions, pool.Generation, v1.ConditionReady, reason == "", cmp.Or(reason, "Ready"), message)
}

func isHold(reason string) bool { return reason == "Held" || reason == v1.ReasonLocalVolumes }

// overdue counts from the last time that a machine became Ready or began to go, or else from the rollout's start.
func (p *pass) overdue(machines []*v1.Machine) bool {
	started := conditions.Get(p.pool.Status.Conditions, v1.ConditionReady)
	if started.Status != metav1.ConditionFalse || started.Reason == "Paused" || isHold(started.Reason) || p.pool.Spec.Paused || p.pool.Spec.Strategy.Type == v1.StrategyOnDelete {
		return false
	}
	last, deadline := started.LastTransitionTime.Time, defaultProgressDeadline
	if seconds := p.pool.Spec.Strategy.ProgressDeadlineSeconds; seconds != nil {
		deadline = time.Duration(*seconds) * time.Second
	}
	for _, m := range machines {
		at := m.CreationTimestamp
		if ready := conditions.Get(m.Status.Conditions, v1.ConditionNodeReady); ready.Status == metav1.ConditionTrue {
			at = ready.LastTransitionTime
		}
		if m.DeletionTimestamp != nil {
			at = *m.DeletionTimestamp
		}
		if at.After(last) {
			last = at.Time
		}
	}
	left := last.Add(deadline).Sub(p.Clock.Now())
	p.after = machinegroup.Soonest(p.after, left)
	return left <= 0
}
