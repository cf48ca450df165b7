package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// remove takes a Machine away in order. Each step reports whether the next may start.
func (p *pass) remove(ctx context.Context) error {
	m := p.machine
	outcome, cluster, err := policy.Of(ctx, p.Runtime, m.Namespace, m.Spec.ClusterName)
	if err != nil {
		return err
	}
	if cluster != nil && cluster.Annotations[v1.AnnotationID] == "" && m.Spec.ProviderID != "" {
		p.set(v1.ConditionReady, false, "Deleting", "waiting for its Cluster to have its ID back")
		return nil
	}
	if id := m.Annotations[v1.AnnotationClusterID]; cluster != nil && id != "" && id != cluster.Annotations[v1.AnnotationID] {
		outcome, cluster = policy.Absent, nil
	}
	switch p.cluster = cluster; {
	case outcome == policy.Held:
		p.set(v1.ConditionReady, false, v1.ReasonDeletionProtection, "its Cluster has deletionProtection, so nothing is destroyed")
		return nil
	case policy.Paused(cluster, m):
		p.set(v1.ConditionReady, false, "Paused", "paused: nothing is deleted until that is lifted")
		return nil
	case outcome == policy.Orphaned:
		p.result.Removed = true
		return nil
	}
	var node nodeView
	var volumeHold string
	if outcome == policy.Lives {
		if err := p.unblockOwner(ctx); err != nil {
			return err
		}
		node = p.lookAtNode(ctx)
		if !drainBegun(m) {
			p.observeNode(node)
		}
		volumeHold = p.volumeHold(ctx, node)
	}
	wasDrained := conditions.True(m.Status.Conditions, v1.ConditionDrained)
	if !p.awaitDrainable(outcome, node, volumeHold) || !p.awaitDrain(outcome, node, volumeHold) {
		return nil
	}
	hooks := m.Spec.LifecycleHooks.PreTerminate
	if outcome == policy.Absent {
		hooks = slices.DeleteFunc(slices.Clone(hooks), machinegroup.IsLeaveHook)
	}
	// A patch that clears someone else's hook can take Slipway's with it.
	if outcome == policy.Lives && len(hooks) == 0 && slices.ContainsFunc(cluster.Status.Members, func(s v1.MemberStatus) bool { return s.Name == m.Name }) {
		hooks = []v1.LifecycleHook{{Name: v1.LeaveHookName, Owner: v1.LeaveHookOwner}}
	}
	if !p.awaitHooks(v1.ConditionTerminable, "preTerminate", hooks) {
		return nil
	}
	if volumeHold != "" {
		p.holdForVolumes(v1.ConditionTerminable, volumeHold)
		return nil
	}
	p.set(v1.ConditionTerminable, true, "NoHooks", "")
	if outcome == policy.Lives && !wasDrained {
		// The list of kubelets that may register goes by the stored status.
		p.again(0)
		return nil
	}
	if policy.OrphanRequested(m) {
		return p.orphan(ctx)
	}
	if gone, err := p.deleteInstance(ctx); !gone || err != nil {
		return err
	}
	if outcome == policy.Lives && m.Spec.ProviderID != "" {
		return p.deleteNode(ctx)
	}
	p.result.Removed = true
	return nil
}

// deleteNode first takes the kubelet's right to register, since its host or a copy of its key may live on.
func (p *pass) deleteNode(ctx context.Context) error {
	m := p.machine
	client, err := p.workload(ctx, p.cluster)
	if err == nil {
		err = p.registrar.admit(ctx, p.cluster, false)
	}
	if err == nil {
		err = client.DeleteNode(ctx, m.Name)
	}
	switch {
	case err == nil || errors.Is(err, errNoAPI):
		p.result.Removed = true
		return nil
	case p.abandoned():
		p.result.Removed = true
		text := p.secrets.Text(fmt.Sprintf("the Node %s, which keeps receiving pods and their Secrets until you run `kubectl delete node %[1]s`: %v", m.Name, err))
		return store.RecordAbandoned(ctx, p.Client.Kube, driverargs.Ref(p.cluster), "node-"+m.Name, text)
	}
	p.set(v1.ConditionReady, false, "Deleting", "waiting to delete its Node")
	return fmt.Errorf("delete Node %s: %w", m.Name, err)
}

// orphan lets the Machine go and leaves its instance and its Node. The record keeps the sweep away from the instance.
func (p *pass) orphan(ctx context.Context) error {
	m := p.machine
	p.result.Removed = true
	text := fmt.Sprintf("the %s instance of machine %s, with the provider ID %q, was orphaned and keeps running", m.Spec.Driver, m.Name, m.Spec.ProviderID)
	p.Events.Event(m, corev1.EventTypeNormal, "Orphaned", text)
	instance := driverargs.Machine(m, nil)
	return store.RecordAbandoned(ctx, p.Client.Kube, instance.Cluster, policy.OrphanRecordKey(instance.Ref), text)
}

// awaitDrainable holds the Machine before anything is done to its Node.
func (p *pass) awaitDrainable(outcome policy.Fate, node nodeView, volumeHold string) bool {
	m := p.machine
	if !p.awaitHooks(v1.ConditionDrainable, "preDrain", m.Spec.LifecycleHooks.PreDrain) {
		return false
	}
	if outcome == policy.Lives && !conditions.True(m.Status.Conditions, v1.ConditionDrained) {
		if volumeHold != "" && !p.failedMember(node) {
			p.holdForVolumes(v1.ConditionDrainable, volumeHold)
			return false
		}
		if message := p.protectionHold(node); message != "" {
			p.hold(v1.ConditionDrainable, v1.ReasonDeletionProtection, message)
			return false
		}
	}
	p.set(v1.ConditionDrainable, true, "NoHooks", "")
	return true
}

// failedMember is true of a control-plane or etcd machine that must leave before its replacement can join.
// Nothing holds that up; its volumes hold only its instance.
func (p *pass) failedMember(node nodeView) bool {
	m := p.machine
	member := machinegroup.MemberStatus(p.cluster, m.Name)
	// While the cluster cannot be seen every member may look unhealthy, so then it takes a person's word.
	certain := node.seen || policy.Marked(m, v1.AnnotationExcludeDrain) || p.abandoned()
	return core(m) && (machinegroup.Restoring(p.cluster) || certain && !member.Healthy && !member.Restarting)
}

func (p *pass) holdForVolumes(kind, message string) {
	if conditions.Get(p.machine.Status.Conditions, kind).Reason != v1.ReasonLocalVolumes {
		p.Events.Event(p.machine, corev1.EventTypeWarning, v1.ReasonLocalVolumes, p.secrets.Text(message))
	}
	p.hold(kind, v1.ReasonLocalVolumes, message)
}

// hold reports that a condition keeps the deletion from going on.
func (p *pass) hold(kind, reason, message string) {
	p.set(kind, false, reason, message)
	p.set(v1.ConditionReady, false, "Deleting", message)
}

func (p *pass) awaitHooks(kind, stage string, hooks []v1.LifecycleHook) bool {
	if len(hooks) == 0 || p.abandoned() {
		return true
	}
	var names []string
	for _, hook := range hooks {
		if !machinegroup.IsLeaveHook(hook) || len(hooks) == 1 {
			names = append(names, fmt.Sprintf("%s (of %s)", hook.Name, hook.Owner))
		}
	}
	message := fmt.Sprintf("waiting for the %s hook %s", stage, conditions.List(names, ", "))
	if member, _ := p.memberMessage(); member != "" && len(hooks) == 1 && machinegroup.IsLeaveHook(hooks[0]) {
		message = "it has not left the cluster yet: " + member
	}
	p.hold(kind, "HookPresent", message)
	return false
}

func (p *pass) awaitDrain(outcome policy.Fate, node nodeView, volumeHold string) bool {
	m := p.machine
	done := func(reason, message string) bool {
		p.set(v1.ConditionDrained, true, reason, message)
		return true
	}
	switch {
	case conditions.True(m.Status.Conditions, v1.ConditionDrained):
		return true
	case outcome != policy.Lives:
		return done("NotNeeded", "the whole cluster goes")
	case policy.Marked(m, v1.AnnotationExcludeDrain) || p.abandoned():
		return done("Excluded", "")
	case policy.OrphanRequested(m):
		return done("NotNeeded", "its Node keeps running")
	case volumeHold != "":
		return done("Skipped", "it is a failed member, which leaves the cluster while its volumes hold its instance")
	case m.Spec.ProviderID == "":
		return done("NotNeeded", "it never had an instance")
	case machinegroup.Restoring(p.cluster) && core(m):
		return done("NotNeeded", "the cluster is being restored")
	case node.seen && node.node == nil || errors.Is(node.err, errNoAPI):
		return done("NotNeeded", "it has no Node")
	}
	obstacle, drained := p.drains.progress(m)
	if drained {
		return done("Drained", "")
	}
	if timeout := m.Spec.Drain.Timeout; timeout != nil && timeout.Duration > 0 {
		left := conditions.Get(m.Status.Conditions, v1.ConditionDrainable).LastTransitionTime.Add(timeout.Duration).Sub(p.Clock.Now())
		if left <= 0 {
			p.Events.Event(m, corev1.EventTypeWarning, "DrainTimedOut", p.secrets.Text(obstacle))
			return done("TimedOut", fmt.Sprintf("gave up after %s, %s", timeout.Duration, obstacle))
		}
		p.again(left)
	}
	p.hold(v1.ConditionDrained, "Draining", obstacle)
	return false
}

func (p *pass) deleteInstance(ctx context.Context) (gone bool, err error) {
	m := p.machine
	// No driver is called before the cluster's ID is stored, or with a spec that is invalid.
	if _, unknown := p.Drivers.MachineDriver(m.Spec.Driver); m.Spec.ProviderID == "" && (m.Annotations[v1.AnnotationClusterID] == "" || unknown != nil && m.Status.InstanceState == "") {
		return true, nil
	}
	driver, request, err := p.driver(ctx)
	if !p.due("delete "+inputsOf(request)) && !p.abandoned() {
		p.set(v1.ConditionReady, false, p.memo.reason, p.memo.message)
		return false, nil
	}
	var progress drivers.Progress
	if err == nil {
		progress, err = driver.Delete(ctx, request)
	}
	switch {
	case err == nil && progress.Done(), errors.Is(err, drivers.ErrNotFound), errors.Is(err, drivers.ErrInvalidConfig) && m.Spec.ProviderID == "" && m.Status.InstanceState == "":
		return true, nil
	case p.abandoned():
		text := p.secrets.Text(fmt.Sprintf("the %s instance of machine %s, with the ID %s and the provider ID %q: %v",
			m.Spec.Driver, m.Name, m.Annotations[v1.AnnotationID], m.Spec.ProviderID, cmp.Or(err, errors.New(progress.String()))))
		p.Events.Event(m, corev1.EventTypeWarning, "Abandoned", text)
		return true, store.RecordAbandoned(ctx, p.Client.Kube, driverargs.Machine(m, nil).Cluster, "machine-"+m.Name, text)
	case err != nil:
		abandon := remedy.Command(m.Namespace, "delete", "machine", m.Name, "--abandon")
		p.backOff("delete the instance", fmt.Errorf("%w; `%s` ends the deletion and records what may remain", err, abandon))
	default:
		p.rest(cmp.Or(progress.RetryAfter, time.Second), "Deleting", progress.String())
	}
	p.set(v1.ConditionReady, false, p.memo.reason, p.memo.message)
	return false, nil
}
