// Package machinegroup holds what the ControlPlane, MachineDeployment and MachineSet controllers share: creating Machines from
// a template, adopting them, updating them in place, remediation, and converting them to the input of package rollout.
package machinegroup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/rollout"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// ReasonUnreachable is the reason of a Machine's conditions while its cluster is unreachable.
const ReasonUnreachable = "ClusterUnreachable"

// Env holds the controllers' dependencies.
type Env struct {
	*lifecycle.Runtime
	Drivers   *drivers.Registry
	Workloads workload.Clients
	Clock     clock.PassiveClock
}

// Hold returns why an object of a cluster must not be reconciled now, as a condition's reason and message. Both are empty if it may be.
func (e Env) Hold(part metav1.Object, clusterName string) (cluster *v1.Cluster, reason, message string) {
	cluster, ok := e.Clusters.Get(part.GetNamespace(), clusterName)
	switch {
	case !ok || cluster.Annotations[v1.AnnotationID] == "":
		return nil, "NoCluster", fmt.Sprintf("waiting for Cluster %s to exist", clusterName)
	case policy.Paused(cluster, part):
		return cluster, "Paused", "paused"
	case cluster.DeletionTimestamp != nil:
		return cluster, "ClusterDeleting", "its Cluster is being deleted"
	}
	return cluster, "", ""
}

// AwaitInfrastructure returns what must happen before a driver can create machines for a cluster, or "".
func (e Env) AwaitInfrastructure(cluster *v1.Cluster, driver string) string {
	if engine, err := e.Drivers.Engine(cluster.Spec.Engine.Driver); err == nil && engine.Info().Machines == drivers.MachinesNone {
		return fmt.Sprintf("waiting for a Cluster that uses Machines: the %s engine does not", cluster.Spec.Engine.Driver)
	}
	found, _ := e.Drivers.MachineDriver(driver)
	if _, needs := drivers.As[drivers.Infrastructure](found); needs && !slices.Contains(cluster.Status.Infrastructure, driver) {
		return "waiting for the cluster's infrastructure"
	}
	return ""
}

// FollowCluster enqueues a cluster's objects of one kind when the Cluster changes in a way that they depend on.
// differs, which may be nil, reports further changes that matter to the kind.
func FollowCluster[T lifecycle.Object](e Env, kind *lifecycle.Kind[T], differs func(before, after *v1.Cluster) bool) {
	e.Clusters.Watch(func(before, after *v1.Cluster) {
		if before == nil || after == nil || before.Generation != after.Generation || !maps.Equal(before.Annotations, after.Annotations) ||
			!slices.Equal(before.Status.Infrastructure, after.Status.Infrastructure) || before.Status.Phase != after.Status.Phase ||
			before.Status.Operation != after.Status.Operation || differs != nil && differs(before, after) {
			cluster := cmp.Or(after, before)
			for _, part := range kind.InCluster(cluster.Namespace, cluster.Name) {
				kind.Enqueue(part.GetNamespace(), part.GetName())
			}
		}
	})
}

// ControllerName returns the name of an object's controller if it is of the given kind, or "".
func ControllerName(object metav1.Object, kind string) string {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil && owner.Kind == kind && owner.APIVersion == v1.GroupVersion.String() {
		return owner.Name
	}
	return ""
}

// MachinesOf returns the Machines that an object controls.
func (e Env) MachinesOf(owner metav1.Object, cluster string) []*v1.Machine {
	return slices.DeleteFunc(e.Machines.InCluster(owner.GetNamespace(), cluster), func(m *v1.Machine) bool { return !metav1.IsControlledBy(m, owner) })
}

// CacheComplete reports whether the cache has all of an owner's Machines. Unless the owner is new, it asks the API server,
// because a Machine whose create response was lost, or that the previous leader created, may not be cached yet.
func CacheComplete[T lifecycle.Object](
	ctx context.Context, e Env, owners *lifecycle.Kind[T], owner T, cluster string, cached []*v1.Machine,
) (bool, error) {
	if owners.JustCreated(owner) {
		return true, nil
	}
	list, err := e.Client.Machines(owner.GetNamespace()).List(ctx, metav1.ListOptions{LabelSelector: v1.LabelCluster + "=" + cluster})
	if err != nil {
		return false, err
	}
	known := map[string]bool{}
	for _, m := range cached {
		known[m.Name] = true
	}
	return !slices.ContainsFunc(list.Items, func(m v1.Machine) bool {
		// A Machine that has only just been orphaned may be the owner's to adopt.
		seen, ok := e.Machines.Get(m.Namespace, m.Name)
		justOrphaned := ok && metav1.GetControllerOfNoCopy(seen) != nil && metav1.GetControllerOfNoCopy(&m) == nil
		return justOrphaned || metav1.IsControlledBy(&m, owner) && !known[m.Name]
	}), nil
}

// View converts Machines to the input of package rollout. It also returns the time until the next one becomes available, or 0.
func (e Env) View(machines []*v1.Machine, minReadySeconds int32) (views []rollout.Machine, next time.Duration) {
	for _, m := range machines {
		node := conditions.Get(m.Status.Conditions, v1.ConditionNodeReady)
		view := rollout.Machine{
			Name: m.Name, Created: m.CreationTimestamp.Time, Zone: cmp.Or(m.Labels[corev1.LabelTopologyZone], m.Spec.Zone),
			Deleting: m.DeletionTimestamp != nil, Marked: policy.Marked(m, v1.AnnotationDeleteMachine), Paused: policy.Paused(nil, m),
			Unplugged: node.Reason == v1.ReasonNoNetworkPlugin,
			Joined:    m.Status.NodeRef != nil, Ready: node.Status == metav1.ConditionTrue, Since: node.LastTransitionTime.Time,
			// A wiped status is as uninformative as an unreachable cluster.
			Unseen:  node.Reason == ReasonUnreachable || node.Reason == "" && m.Spec.ProviderID != "",
			Missing: m.Status.FailureReason == v1.ReasonInstanceMissing, Invalid: m.Status.FailureReason == v1.ReasonInvalidConfiguration,
		}
		view.HoldsData = HoldsData(m)
		stopped := conditions.Get(m.Status.Conditions, v1.ConditionInstanceStopped)
		view.Stopped, view.Started = stopped.Status == metav1.ConditionTrue, stopped.LastTransitionTime.Time
		left := view.Since.Add(time.Duration(minReadySeconds) * time.Second).Sub(e.Clock.Now())
		view.Available = view.Ready && (minReadySeconds == 0 || left <= 0)
		if view.Ready && !view.Available && (next == 0 || left < next) {
			next = left
		}
		views = append(views, view)
	}
	return views, next
}

// Count returns how many machines are active, and how many of those are ready and available.
func Count(views []rollout.Machine) (active, ready, available int32) {
	for _, m := range rollout.Active(views) {
		active++
		if m.Ready {
			ready++
		}
		if m.Available {
			available++
		}
	}
	return active, ready, available
}

// Laggard returns the name and message of the unready machine that most needs attention, or "".
func Laggard(machines []*v1.Machine) (text string) {
	best := 0
	for _, m := range machines {
		ready, rank := conditions.Get(m.Status.Conditions, v1.ConditionReady), 1
		if m.DeletionTimestamp != nil {
			rank = 2
		}
		if m.Status.Phase == v1.MachineFailed || ready.Reason == v1.ReasonError {
			rank = 3
		}
		if ready.Status != metav1.ConditionTrue && ready.Message != "" && rank > best {
			best, text = rank, m.Name+": "+ready.Message
		}
	}
	return text
}

// OnlyProgress reports whether a group's status change only shows the progress of a scale or a rollout.
func OnlyProgress(before, after []metav1.Condition) bool {
	was, now := conditions.Get(before, v1.ConditionReady), conditions.Get(after, v1.ConditionReady)
	return slices.Contains([]string{"Scaling", "Changing", "RollingOut"}, now.Reason) &&
		(was.Reason == "" || was.Reason == now.Reason && was.ObservedGeneration == now.ObservedGeneration)
}

// Soonest returns the shortest of the delays that are positive, or 0.
func Soonest(delays ...time.Duration) (soonest time.Duration) {
	for _, delay := range delays {
		if delay > 0 && (soonest == 0 || delay < soonest) {
			soonest = delay
		}
	}
	return soonest
}
