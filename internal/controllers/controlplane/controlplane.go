// Package controlplane is the ControlPlane controller. It only creates and
// deletes Machines; what that means for etcd is the engine's to carry out.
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
	"slipway.dev/slipway/internal/controllers/rollout"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/drivers/driverargs"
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
			p := &pass{Env: env, plane: plane, activity: active}
			err := p.change(ctx)
			return lifecycle.Result{After: p.after}, err
		},
		Gone: active.forget,
		Progress: func(before, after *v1.ControlPlane) bool {
			return machinegroup.UnderWay(before.Status.Conditions, after.Status.Conditions)
		},
	})
	machinegroup.FollowCluster(env, env.ControlPlanes, func(before, after *v1.Cluster) bool {
		return !reflect.DeepEqual(before.Status.Members, after.Status.Members)
	})
	env.Machines.Watch(func(before, after *v1.Machine) {
		machinegroup.EnqueueClaimants(env.ControlPlanes, kind, cmp.Or(after, before).Spec.ClusterName, before, after)
	})
}

// pass is one run of the handler over one ControlPlane.
type pass struct {
	machinegroup.Env
	activity *activity
	plane    *v1.ControlPlane
	cluster  *v1.Cluster
	after    time.Duration
	// heldMachines would be deleted now, but for the volumes on their nodes.
	heldMachines []string
	// stalled is true if remediation has stopped, and irreplaceable if it would replace the only member.
	stalled, irreplaceable bool
}

func (p *pass) selector() metav1.LabelSelector {
	return machinegroup.ControlPlaneSelector(p.plane.Name)
}

func (p *pass) change(ctx context.Context) (err error) {
	plane := p.plane
	var reason, message string
	p.cluster, reason, message = p.Hold(plane, plane.Spec.ClusterName)
	if reason != "" {
		p.activity.forget(plane.Namespace, plane.Name)
	}
	if problems := validation.ControlPlane(plane, p.Drivers); len(problems) > 0 {
		reason, message = v1.ReasonInvalidConfiguration, validation.Text(problems)
	}
	if reason == "" {
		if message = p.AwaitInfrastructure(p.cluster, plane.Spec.Template.Spec.Driver); message != "" {
			reason = "Infrastructure"
		} else if message, err = p.move(ctx); err != nil {
			reason, message = v1.ReasonError, err.Error()
		} else if len(p.heldMachines) > 0 {
			reason, message = v1.ReasonLocalVolumes, p.DescribeHeld(plane.Namespace, p.heldMachines)
		} else if p.irreplaceable {
			reason = machinegroup.ReasonOnlyMemberUnhealthy
		} else if p.stalled && message != "" {
			reason = machinegroup.ReasonRemediationStopped
		} else if message != "" {
			reason = "Changing"
		}
	}
	p.report(reason, message)
	return err
}

// move makes the next change, and says what it is or what it waits for.
func (p *pass) move(ctx context.Context) (message string, err error) {
	plane, template := p.plane, p.plane.Spec.Template
	machines, err := machinegroup.Claim(ctx, p.Env, p.ControlPlanes, plane, kind, p.selector(), p.Machines, plane.Spec.ClusterName)
	if err == nil {
		err = p.Propagate(ctx, machines, template)
	}
	if err != nil {
		return "", err
	}
	_, members := p.Members(p.cluster, plane, machines)
	countFailuresFrom(members, p.activity.since(plane.Namespace, plane.Name, p.Clock.Now()))
	input := rollout.ControlPlane{
		Replicas: int(*plane.Spec.Replicas), Etcd: template.Spec.HasRole(v1.RoleEtcd), Members: members,
		Initialized: policy.Initialized(p.cluster), Relieved: p.relieved(), Restoring: machinegroup.Restoring(p.cluster),
	}
	healer := machinegroup.Healer{Env: p.Env, Cluster: p.cluster, Owner: &plane.ObjectMeta, Check: plane.Spec.HealthCheck, Template: template, DuringRestore: true}
	verdict := healer.Judge(ctx, input.HealthView())
	p.after = verdict.Recheck
	for _, victim := range verdict.Replace {
		members[slices.IndexFunc(members, func(m rollout.Member) bool { return m.Name == victim.Name })].Condemned = victim.Reason
	}
	hold, again := p.RolloutHold(p.cluster)
	if i := slices.IndexFunc(p.cluster.Status.Members, func(m v1.MemberStatus) bool { return m.Restarting && m.Etcd != "" }); i >= 0 {
		hold = cmp.Or(hold, p.cluster.Status.Members[i].Name+" to be back in service")
	}
	p.after = machinegroup.Soonest(p.after, again)
	input.Hold = hold
	move := rollout.NextMove(input)
	p.stalled, p.irreplaceable = verdict.Stalled, move.Irreplaceable != ""
	p.heldMachines = verdict.HoldingData
	if move.Held != "" && !slices.Contains(p.heldMachines, move.Held) {
		p.heldMachines = append(p.heldMachines, move.Held)
	}
	if healer.Record(healthy(members), slices.DeleteFunc(verdict.Replace, func(r rollout.Replacement) bool { return r.Name != move.Delete })) {
		if err := p.ControlPlanes.Save(ctx, plane); err != nil {
			return "", err
		}
	}
	switch {
	case move.Delete != "":
		p.Events.Eventf(plane, corev1.EventTypeNormal, "Deleted", "deleted machine %s: %s", move.Delete, move.Reason)
		victim := machines[slices.IndexFunc(machines, func(m *v1.Machine) bool { return m.Name == move.Delete })]
		return fmt.Sprintf("deleting %s: %s", move.Delete, move.Reason), p.Machines.Delete(ctx, victim, metav1.DeletePropagationBackground)
	case move.Create > 0:
		return "adding a machine: " + move.Reason, p.create(ctx, move, machines, members)
	case move.Reason == "":
		return "", nil
	}
	message = "waiting for " + move.Reason
	laggard := machinegroup.Laggard(machines)
	for _, member := range members {
		if status := machinegroup.MemberStatus(p.cluster, member.Name); laggard == "" && status.Message != "" {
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

// healthy returns the members that work. A Ready Node alone does not show that a replacement has succeeded.
func healthy(members []rollout.Member) (views []rollout.Machine) {
	for _, member := range members {
		if member.Healthy {
			views = append(views, member.Machine)
		}
	}
	return views
}

// relieved reports whether the cluster's data is safe on machines that are not this ControlPlane's.
func (p *pass) relieved() bool {
	return slices.ContainsFunc(p.Machines.InCluster(p.plane.Namespace, p.plane.Spec.ClusterName), func(m *v1.Machine) bool {
		return m.Spec.HasRole(v1.RoleEtcd) && !metav1.IsControlledBy(m, p.plane) && m.Status.FailureReason == ""
	})
}

func (p *pass) create(ctx context.Context, move rollout.Move, machines []*v1.Machine, members []rollout.Member) error {
	plane, template := p.plane, p.plane.Spec.Template
	if current, err := machinegroup.Current(ctx, p.Env, p.ControlPlanes, plane, plane.Spec.ClusterName, machines); !current || err != nil {
		p.after = time.Second
		return err
	}
	zones, err := p.zones(ctx)
	if err != nil {
		return fmt.Errorf("list the driver's zones: %w", err)
	}
	for range move.Create {
		m := p.NewMachine(plane, kind, plane.Spec.ClusterName, template)
		m.Labels = machinegroup.Replace(m.Labels, nil, p.selector().MatchLabels)
		m.Labels[machinegroup.LabelTemplateHash], m.Spec.Zone = machinegroup.Hash(template), cmp.Or(m.Spec.Zone, rollout.NextZone(zones, members))
		if _, err := p.Machines.Create(ctx, m); err != nil {
			return fmt.Errorf("create a Machine: %w", err)
		}
		p.Events.Eventf(plane, corev1.EventTypeNormal, "Created", "created machine %s: %s", m.Name, move.Reason)
		members = append(members, rollout.Member{Machine: rollout.Machine{Zone: m.Spec.Zone}})
	}
	return nil
}

func (p *pass) zones(ctx context.Context) ([]string, error) {
	spec := p.plane.Spec.Template.Spec
	driver, err := p.Drivers.MachineDriver(spec.Driver)
	zoner, ok := drivers.As[drivers.Zoner](driver)
	if !ok {
		return nil, err
	}
	credential, err := driverargs.Credential(ctx, p.Secrets, driver.Info(), p.plane.Namespace, spec.CredentialSecret)
	if err != nil {
		return nil, err
	}
	var secrets redact.Set
	secrets.AddData(credential)
	zones, err := zoner.Zones(driverargs.WithNamespace(ctx, p.plane.Namespace), driverargs.Config(spec.Config), credential)
	return zones, secrets.Error(err)
}

func (p *pass) report(reason, message string) {
	plane := p.plane
	status := v1.ControlPlaneStatus{ObservedGeneration: plane.Generation, Selector: metav1.FormatLabelSelector(new(p.selector())), Conditions: plane.Status.Conditions}
	status.HeldMachines = p.heldMachines
	machines := p.MachinesOf(plane, plane.Spec.ClusterName)
	_, members := p.Members(p.cluster, plane, machines)
	var oldest *version.Version
	for i, member := range members {
		status.Members = append(status.Members, machinegroup.MemberStatus(p.cluster, member.Name))
		if runs, err := version.ParseSemantic(machines[i].Status.Version); err == nil && (oldest == nil || runs.LessThan(oldest)) {
			oldest, status.Version = runs, machines[i].Status.Version
		}
		if member.Deleting {
			continue
		}
		if status.Replicas++; member.Healthy {
			status.ReadyReplicas++
		}
		if !member.Outdated {
			status.UpdatedReplicas++
		}
	}
	if reason == v1.ReasonLocalVolumes && conditions.Get(status.Conditions, v1.ConditionReady).Reason != reason {
		p.Events.Event(plane, corev1.EventTypeWarning, reason, message)
	}
	conditions.Set(&status.Conditions, plane.Generation, v1.ConditionReady, reason == "", cmp.Or(reason, "Ready"), message)
	plane.Status = status
}
