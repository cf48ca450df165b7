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

// deletion is one reconcile of a deleted Machine.
type deletion struct {
	*scope
	// outcome is what happens to the Machine's cluster. The other fields are set only if the cluster stays.
	outcome policy.Disposition
	node    nodeView
	// volumeHold says why local volumes block the deletion of the instance.
	volumeHold string
}

// reconcileDelete reconciles a deleted Machine.
func reconcileDelete(ctx context.Context, s *scope) error {
	m := s.machine
	outcome, cluster, err := policy.Of(ctx, s.Runtime, m.Namespace, m.Spec.ClusterName)
	if err != nil {
		return err
	}
	if cluster != nil && cluster.Annotations[v1.AnnotationID] == "" && m.Spec.ProviderID != "" {
		s.setCondition(v1.ConditionReady, false, "Deleting", "waiting for its Cluster's ID annotation to be restored")
		return nil
	}
	if id := m.Annotations[v1.AnnotationClusterID]; cluster != nil && id != "" && id != cluster.Annotations[v1.AnnotationID] {
		outcome, cluster = policy.Absent, nil
	}
	s.cluster = cluster
	switch {
	case outcome == policy.Held:
		s.setCondition(v1.ConditionReady, false, v1.ReasonDeletionProtection, "its Cluster has deletionProtection, so nothing is destroyed")
		return nil
	case policy.Paused(cluster, m):
		s.setCondition(v1.ConditionReady, false, "Paused", "paused: nothing is deleted until it is unpaused")
		return nil
	case outcome == policy.Orphaned:
		s.result.Removed = true
		return nil
	}
	d := &deletion{scope: s, outcome: outcome}
	return d.run(ctx)
}

// run performs the steps of a deletion in order. Each await method reports whether the next step may start.
func (s *deletion) run(ctx context.Context) error {
	m, outcome := s.machine, s.outcome
	if outcome == policy.Active {
		if err := s.unblockOwner(ctx); err != nil {
			return err
		}
		s.node = s.getNode(ctx)
		if !drainStarted(m) {
			nodeReconciler{s.scope, s.node}.observeNode()
		}
		s.volumeHold = s.checkVolumes(ctx)
	}
	wasDrained := conditions.True(m.Status.Conditions, v1.ConditionDrained)
	if !s.awaitDrainable() || !s.awaitDrain() {
		return nil
	}
	hooks := m.Spec.LifecycleHooks.PreTerminate
	if outcome == policy.Absent {
		hooks = slices.DeleteFunc(slices.Clone(hooks), machinegroup.IsLeaveHook)
	}
	// A patch that removes someone else's hook can remove Slipway's along with it.
	if outcome == policy.Active && len(hooks) == 0 && slices.ContainsFunc(s.cluster.Status.Members, func(s v1.MemberStatus) bool { return s.Name == m.Name }) {
		hooks = []v1.LifecycleHook{{Name: v1.LeaveHookName, Owner: v1.LeaveHookOwner}}
	}
	if !s.awaitHooks(v1.ConditionTerminable, "preTerminate", hooks) {
		return nil
	}
	if s.volumeHold != "" {
		s.holdForVolumes(v1.ConditionTerminable, s.volumeHold)
		return nil
	}
	s.setCondition(v1.ConditionTerminable, true, "NoHooks", "")
	if outcome == policy.Active && !wasDrained {
		// Store the Drained condition first, because the allowlist of kubelets is computed from the stored status.
		s.requeueAfter(0)
		return nil
	}
	if policy.OrphanRequested(m) {
		return s.orphan(ctx)
	}
	if gone, err := s.deleteInstance(ctx); !gone || err != nil {
		return err
	}
	if outcome == policy.Active && m.Spec.ProviderID != "" {
		return s.deleteNode(ctx)
	}
	s.result.Removed = true
	return nil
}

// deleteNode first revokes the kubelet's right to register, because its host or a copy of its key may still exist.
func (s *deletion) deleteNode(ctx context.Context) error {
	m := s.machine
	client, err := s.workload(ctx, s.cluster)
	if err == nil {
		err = s.registrar.admit(ctx, s.cluster, false)
	}
	if err == nil {
		err = client.DeleteNode(ctx, m.Name)
	}
	switch {
	case err == nil || errors.Is(err, errNoAPI):
		s.result.Removed = true
		return nil
	case s.abandoned():
		s.result.Removed = true
		text := s.secrets.Text(fmt.Sprintf("the Node %s, which keeps receiving pods and their Secrets until you run `kubectl delete node %[1]s`: %v", m.Name, err))
		return store.RecordAbandoned(ctx, s.Client.Kube, driverargs.Ref(s.cluster), "node-"+m.Name, text)
	}
	s.setCondition(v1.ConditionReady, false, "Deleting", "waiting to delete its Node")
	return fmt.Errorf("delete Node %s: %w", m.Name, err)
}

// orphan removes the Machine but leaves its instance and its Node. The record keeps the sweep from deleting the instance.
func (s *deletion) orphan(ctx context.Context) error {
	m := s.machine
	s.result.Removed = true
	text := fmt.Sprintf("the %s instance of machine %s, with the provider ID %q, was orphaned and keeps running", m.Spec.Driver, m.Name, m.Spec.ProviderID)
	s.Events.Event(m, corev1.EventTypeNormal, "Orphaned", text)
	instance := driverargs.Machine(m, nil)
	return store.RecordAbandoned(ctx, s.Client.Kube, instance.Cluster, policy.OrphanRecordKey(instance.Ref), text)
}

// awaitDrainable waits for everything that must happen before the Node is touched.
func (s *deletion) awaitDrainable() bool {
	m := s.machine
	if !s.awaitHooks(v1.ConditionDrainable, "preDrain", m.Spec.LifecycleHooks.PreDrain) {
		return false
	}
	if s.outcome == policy.Active && !conditions.True(m.Status.Conditions, v1.ConditionDrained) {
		if s.volumeHold != "" && !s.failedMember() {
			s.holdForVolumes(v1.ConditionDrainable, s.volumeHold)
			return false
		}
		if message := s.protectionHold(); message != "" {
			s.hold(v1.ConditionDrainable, v1.ReasonDeletionProtection, message)
			return false
		}
	}
	s.setCondition(v1.ConditionDrainable, true, "NoHooks", "")
	return true
}

// failedMember reports whether this is a control-plane or etcd machine that must leave before its replacement can join.
// Nothing may delay that. Local volumes block only the deletion of its instance.
func (s *deletion) failedMember() bool {
	m := s.machine
	member := machinegroup.MemberStatus(s.cluster, m.Name)
	// Every member can look unhealthy while the cluster is unreachable, so in that case a person must confirm the failure.
	certain := s.node.reachable || policy.Marked(m, v1.AnnotationExcludeDrain) || s.abandoned()
	return runsControlPlaneOrEtcd(m) && (machinegroup.Restoring(s.cluster) || certain && !member.Healthy && !member.Restarting)
}

func (s *deletion) holdForVolumes(kind, message string) {
	if conditions.Get(s.machine.Status.Conditions, kind).Reason != v1.ReasonLocalVolumes {
		s.Events.Event(s.machine, corev1.EventTypeWarning, v1.ReasonLocalVolumes, s.secrets.Text(message))
	}
	s.hold(kind, v1.ReasonLocalVolumes, message)
}

// hold reports that a condition blocks the deletion.
func (s *deletion) hold(kind, reason, message string) {
	s.setCondition(kind, false, reason, message)
	s.setCondition(v1.ConditionReady, false, "Deleting", message)
}

func (s *deletion) awaitHooks(kind, stage string, hooks []v1.LifecycleHook) bool {
	if len(hooks) == 0 || s.abandoned() {
		return true
	}
	var names []string
	for _, hook := range hooks {
		if !machinegroup.IsLeaveHook(hook) || len(hooks) == 1 {
			names = append(names, fmt.Sprintf("%s (of %s)", hook.Name, hook.Owner))
		}
	}
	message := fmt.Sprintf("waiting for the %s hook %s", stage, conditions.List(names, ", "))
	if member, _ := s.memberMessage(); member != "" && len(hooks) == 1 && machinegroup.IsLeaveHook(hooks[0]) {
		message = "it has not left the cluster yet: " + member
	}
	s.hold(kind, "HookPresent", message)
	return false
}

func (s *deletion) awaitDrain() bool {
	m, node := s.machine, s.node
	done := func(reason, message string) bool {
		s.setCondition(v1.ConditionDrained, true, reason, message)
		return true
	}
	switch {
	case conditions.True(m.Status.Conditions, v1.ConditionDrained):
		return true
	case s.outcome != policy.Active:
		return done("NotNeeded", "the whole cluster is being deleted")
	case policy.Marked(m, v1.AnnotationExcludeDrain) || s.abandoned():
		return done("Excluded", "")
	case policy.OrphanRequested(m):
		return done("NotNeeded", "its Node keeps running")
	case s.volumeHold != "":
		return done("Skipped", "it is a failed member, which leaves the cluster while its local volumes block the deletion of its instance")
	case m.Spec.ProviderID == "":
		return done("NotNeeded", "it never had an instance")
	case machinegroup.Restoring(s.cluster) && runsControlPlaneOrEtcd(m):
		return done("NotNeeded", "the cluster is being restored")
	case node.reachable && node.node == nil || errors.Is(node.err, errNoAPI):
		return done("NotNeeded", "it has no Node")
	}
	obstacle, drained := s.drains.progress(m)
	if drained {
		return done("Drained", "")
	}
	if timeout := m.Spec.Drain.Timeout; timeout != nil && timeout.Duration > 0 {
		left := conditions.Get(m.Status.Conditions, v1.ConditionDrainable).LastTransitionTime.Add(timeout.Duration).Sub(s.Clock.Now())
		if left <= 0 {
			s.Events.Event(m, corev1.EventTypeWarning, "DrainTimedOut", s.secrets.Text(obstacle))
			return done("TimedOut", fmt.Sprintf("gave up after %s, %s", timeout.Duration, obstacle))
		}
		s.requeueAfter(left)
	}
	s.hold(v1.ConditionDrained, "Draining", obstacle)
	return false
}

func (s *deletion) deleteInstance(ctx context.Context) (gone bool, err error) {
	m := s.machine
	// There is no instance if the driver was never called: before the cluster's ID was stored, or because the driver is unknown.
	_, unknown := s.Drivers.MachineDriver(m.Spec.Driver)
	neverCalled := m.Annotations[v1.AnnotationClusterID] == "" || unknown != nil && m.Status.InstanceState == ""
	if m.Spec.ProviderID == "" && neverCalled {
		return true, nil
	}
	driver, request, err := s.driver(ctx)
	if !s.driverCallDue("delete "+inputsOf(request)) && !s.abandoned() {
		s.setCondition(v1.ConditionReady, false, s.calls.reason, s.calls.message)
		return false, nil
	}
	var progress drivers.Progress
	if err == nil {
		progress, err = driver.Delete(ctx, request)
	}
	neverCreated := errors.Is(err, drivers.ErrInvalidConfig) && m.Spec.ProviderID == "" && m.Status.InstanceState == ""
	switch {
	case err == nil && progress.Done(), errors.Is(err, drivers.ErrNotFound), neverCreated:
		return true, nil
	case s.abandoned():
		text := s.secrets.Text(fmt.Sprintf("the %s instance of machine %s, with the ID %s and the provider ID %q: %v",
			m.Spec.Driver, m.Name, m.Annotations[v1.AnnotationID], m.Spec.ProviderID, cmp.Or(err, errors.New(progress.String()))))
		s.Events.Event(m, corev1.EventTypeWarning, "Abandoned", text)
		return true, store.RecordAbandoned(ctx, s.Client.Kube, driverargs.Machine(m, nil).Cluster, "machine-"+m.Name, text)
	case err != nil:
		abandon := remedy.Command(m.Namespace, "delete", "machine", m.Name, "--abandon")
		s.backOff("delete the instance", fmt.Errorf("%w; `%s` ends the deletion and records what may remain", err, abandon))
	default:
		s.delayDriverCall(cmp.Or(progress.RetryAfter, time.Second), "Deleting", progress.String())
	}
	s.setCondition(v1.ConditionReady, false, s.calls.reason, s.calls.message)
	return false, nil
}
