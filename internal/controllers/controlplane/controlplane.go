// Package controlplane is the ControlPlane controller. It only creates and deletes Machines.
// The engine makes the matching changes to etcd's membership.
package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/rollout"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/security/redact"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

const kind = "ControlPlane"

// Register adds the controller.
func Register(env machinegroup.Env) {
	active := &activity{}
	env.ControlPlanes.Handle(lifecycle.Handlers[*v1.ControlPlane]{
		Prepare: func(plane *v1.ControlPlane) { machinegroup.Belong(env, &plane.ObjectMeta, plane.Spec.ClusterName) },
		Change: func(ctx context.Context, plane *v1.ControlPlane) (lifecycle.Result, error) {
			r := &reconciler{Env: env, plane: plane, activity: active}
			err := r.reconcile(ctx)
			return lifecycle.Result{After: r.after}, err
		},
		Gone: active.forget,
		Progress: func(before, after *v1.ControlPlane) bool {
			return machinegroup.OnlyProgress(before.Status.Conditions, after.Status.Conditions)
		},
	})
	machinegroup.FollowCluster(env, env.ControlPlanes, func(before, after *v1.Cluster) bool {
		return !reflect.DeepEqual(before.Status.Members, after.Status.Members)
	})
	env.Machines.Watch(func(before, after *v1.Machine) {
		machinegroup.EnqueueClaimants(env.ControlPlanes, kind, cmp.Or(after, before).Spec.ClusterName, before, after)
	})
}

// reconciler holds the state of one reconcile of one ControlPlane.
type reconciler struct {
	machinegroup.Env
	activity *activity
	plane    *v1.ControlPlane
	cluster  *v1.Cluster
	after    time.Duration
	// heldMachines would be deleted now if their nodes had no local volumes.
	heldMachines []string
	// stalled is true if remediation has stopped, and irreplaceable if it would replace the only member.
	stalled, irreplaceable bool
}

func (r *reconciler) selector() metav1.LabelSelector {
	return machinegroup.ControlPlaneSelector(r.plane.Name)
}

func (r *reconciler) reconcile(ctx context.Context) (err error) {
	plane := r.plane
	var reason, message string
	r.cluster, reason, message = r.Hold(plane, plane.Spec.ClusterName)
	if reason != "" {
		r.activity.forget(plane.Namespace, plane.Name)
	}
	if problems := validation.ControlPlane(plane, r.Drivers); len(problems) > 0 {
		reason, message = v1.ReasonInvalidConfiguration, validation.Text(problems)
	}
	if reason == "" {
		if message = r.AwaitInfrastructure(r.cluster, plane.Spec.Template.Spec.Driver); message != "" {
			reason = "Infrastructure"
		} else if message, err = r.move(ctx); err != nil {
			reason, message = v1.ReasonError, err.Error()
		} else if len(r.heldMachines) > 0 {
			reason, message = v1.ReasonLocalVolumes, r.DescribeHeld(plane.Namespace, r.heldMachines)
		} else if r.irreplaceable {
			reason = machinegroup.ReasonOnlyMemberUnhealthy
		} else if r.stalled && message != "" {
			reason = machinegroup.ReasonRemediationStopped
		} else if message != "" {
			reason = "Changing"
		}
	}
	r.updateStatus(reason, message)
	return err
}

// move makes the next change to the Machines, and returns a message that says what it did or what it waits for.
func (r *reconciler) move(ctx context.Context) (message string, err error) {
	plane, template := r.plane, r.plane.Spec.Template
	machines, err := machinegroup.Claim(ctx, r.Env, r.ControlPlanes, plane, kind, r.selector(), r.Machines, plane.Spec.ClusterName)
	if err == nil {
		err = r.Propagate(ctx, machines, template)
	}
	if err != nil {
		return "", err
	}
	_, members := r.Members(r.cluster, plane, machines)
	countFailuresFrom(members, r.activity.since(plane.Namespace, plane.Name, r.Clock.Now()))
	input := rollout.ControlPlane{
		Replicas: int(*plane.Spec.Replicas), Etcd: template.Spec.HasRole(v1.RoleEtcd), Members: members,
		Initialized: policy.Initialized(r.cluster), Relieved: r.etcdElsewhere(), Restoring: machinegroup.Restoring(r.cluster),
	}
	remediator := machinegroup.Remediator{
		Env: r.Env, Cluster: r.cluster, Owner: &plane.ObjectMeta, Check: plane.Spec.HealthCheck, Template: template, DuringRestore: true,
	}
	verdict := remediator.Judge(ctx, input.HealthView())
	r.after = verdict.Recheck
	for _, victim := range verdict.Replace {
		members[slices.IndexFunc(members, func(m rollout.Member) bool { return m.Name == victim.Name })].Condemned = victim.Reason
	}
	hold, again := r.RolloutHold(r.cluster)
	if i := slices.IndexFunc(r.cluster.Status.Members, func(m v1.MemberStatus) bool { return m.Restarting && m.Etcd != "" }); i >= 0 {
		hold = cmp.Or(hold, r.cluster.Status.Members[i].Name+" to be back in service")
	}
	r.after = machinegroup.Soonest(r.after, again)
	input.Hold = hold
	move := rollout.NextMove(input)
	r.stalled, r.irreplaceable = verdict.Stalled, move.Irreplaceable != ""
	r.heldMachines = verdict.HoldingData
	if move.Held != "" && !slices.Contains(r.heldMachines, move.Held) {
		r.heldMachines = append(r.heldMachines, move.Held)
	}
	if remediator.Record(healthy(members), slices.DeleteFunc(verdict.Replace, func(v rollout.Replacement) bool { return v.Name != move.Delete })) {
		if err := r.ControlPlanes.Save(ctx, plane); err != nil {
			return "", err
		}
	}
	switch {
	case move.Delete != "":
		r.Events.Eventf(plane, corev1.EventTypeNormal, "Deleted", "deleted machine %s: %s", move.Delete, move.Reason)
		victim := machines[slices.IndexFunc(machines, func(m *v1.Machine) bool { return m.Name == move.Delete })]
		return fmt.Sprintf("deleting %s: %s", move.Delete, move.Reason), r.Machines.Delete(ctx, victim, metav1.DeletePropagationBackground)
	case move.Create > 0:
		return "adding a machine: " + move.Reason, r.create(ctx, move, machines, members)
	case move.Reason == "":
		return "", nil
	}
	message = "waiting for " + move.Reason
	laggard := machinegroup.Laggard(machines)
	for _, member := range members {
		if status := machinegroup.MemberStatus(r.cluster, member.Name); laggard == "" && status.Message != "" {
			laggard = member.Name + ": " + status.Message
		}
	}
	for _, detail := range []string{laggard, verdict.Held} {
		if detail != "" {
			message += "; " + detail
		}
	}
	return message, nil
}

// healthy returns the healthy members. A Ready Node alone does not prove that a replacement has succeeded.
func healthy(members []rollout.Member) (views []rollout.Machine) {
	for _, member := range members {
		if member.Healthy {
			views = append(views, member.Machine)
		}
	}
	return views
}

// etcdElsewhere reports whether the cluster's etcd data is safe on machines outside this ControlPlane.
func (r *reconciler) etcdElsewhere() bool {
	return slices.ContainsFunc(r.Machines.InCluster(r.plane.Namespace, r.plane.Spec.ClusterName), func(m *v1.Machine) bool {
		return m.Spec.HasRole(v1.RoleEtcd) && !metav1.IsControlledBy(m, r.plane) && m.Status.FailureReason == ""
	})
}

func (r *reconciler) create(ctx context.Context, move rollout.Move, machines []*v1.Machine, members []rollout.Member) error {
	plane, template := r.plane, r.plane.Spec.Template
	if current, err := machinegroup.CacheComplete(ctx, r.Env, r.ControlPlanes, plane, plane.Spec.ClusterName, machines); !current || err != nil {
		r.after = time.Second
		return err
	}
	zones, err := r.zones(ctx)
	if err != nil {
		return fmt.Errorf("list the driver's zones: %w", err)
	}
	for range move.Create {
		m := r.NewMachine(plane, kind, plane.Spec.ClusterName, template)
		m.Labels = machinegroup.Replace(m.Labels, nil, r.selector().MatchLabels)
		m.Labels[machinegroup.LabelTemplateHash] = machinegroup.Hash(template)
		m.Spec.Zone = cmp.Or(m.Spec.Zone, rollout.NextZone(zones, members))
		if _, err := r.Machines.Create(ctx, m); err != nil {
			return fmt.Errorf("create a Machine: %w", err)
		}
		r.Events.Eventf(plane, corev1.EventTypeNormal, "Created", "created machine %s: %s", m.Name, move.Reason)
		members = append(members, rollout.Member{Machine: rollout.Machine{Zone: m.Spec.Zone}})
	}
	return nil
}

func (r *reconciler) zones(ctx context.Context) ([]string, error) {
	spec := r.plane.Spec.Template.Spec
	driver, err := r.Drivers.MachineDriver(spec.Driver)
	zoner, ok := drivers.As[drivers.Zoner](driver)
	if !ok {
		return nil, err
	}
	credential, err := driverargs.Credential(ctx, r.Secrets, driver.Info(), r.plane.Namespace, spec.CredentialSecret)
	if err != nil {
		return nil, err
	}
	var secrets redact.Set
	secrets.AddData(credential)
	zones, err := zoner.Zones(driverargs.WithNamespace(ctx, r.plane.Namespace), driverargs.Config(spec.Config), credential)
	return zones, secrets.Error(err)
}

func (r *reconciler) updateStatus(reason, message string) {
	plane := r.plane
	status := v1.ControlPlaneStatus{
		ObservedGeneration: plane.Generation,
		Selector:           metav1.FormatLabelSelector(new(r.selector())),
		Conditions:         plane.Status.Conditions,
		HeldMachines:       r.heldMachines,
	}
	machines := r.MachinesOf(plane, plane.Spec.ClusterName)
	_, members := r.Members(r.cluster, plane, machines)
	var oldest *version.Version
	for i, member := range members {
		status.Members = append(status.Members, machinegroup.MemberStatus(r.cluster, member.Name))
		if runs, err := version.ParseSemantic(machines[i].Status.Version); err == nil && (oldest == nil || runs.LessThan(oldest)) {
			oldest, status.Version = runs, machines[i].Status.Version
		}
		if member.Deleting {
			continue
		}
		status.Replicas++
		if member.Healthy {
			status.ReadyReplicas++
		}
		if !member.Outdated {
			status.UpdatedReplicas++
		}
	}
	if reason == v1.ReasonLocalVolumes && conditions.Get(status.Conditions, v1.ConditionReady).Reason != reason {
		r.Events.Event(plane, corev1.EventTypeWarning, reason, message)
	}
	conditions.Set(&status.Conditions, plane.Generation, v1.ConditionReady, reason == "", cmp.Or(reason, "Ready"), message)
	plane.Status = status
}
