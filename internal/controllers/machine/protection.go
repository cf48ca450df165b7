package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// protector enforces deletionProtection: a deleted Machine is drained only while its group has enough other available machines.
type protector struct {
	machinegroup.Env
	// mu serializes decisions, so that two deleted Machines never count each other as available.
	mu sync.Mutex
	// released maps namespace/name to the UID of each Machine that may be drained. Its status shows that only later.
	released map[string]types.UID
}

func newProtector(env machinegroup.Env) *protector {
	g := &protector{Env: env, released: map[string]types.UID{}}
	env.Machines.Watch(func(before, after *v1.Machine) {
		if before == nil || after != nil && nodeReady(before) == nodeReady(after) {
			return
		}
		if cluster, ok := env.Clusters.Get(before.Namespace, before.Spec.ClusterName); ok && cluster.Protected() {
			g.wake(cluster.Namespace, cluster.Name)
		}
	})
	env.Clusters.Watch(func(before, after *v1.Cluster) {
		if before != nil && after != nil && before.Protected() != after.Protected() {
			g.wake(after.Namespace, after.Name)
		}
	})
	watchGroups(g, env.MachineDeployments)
	watchGroups(g, env.MachineSets)
	watchGroups(g, env.ControlPlanes)
	return g
}

func watchGroups[T lifecycle.Object](g *protector, groups *lifecycle.Kind[T]) {
	var none T
	groups.Watch(func(before, after T) {
		if before == none || after == none || before.GetGeneration() != after.GetGeneration() {
			group := cmp.Or(after, before)
			g.wake(group.GetNamespace(), group.GetLabels()[v1.LabelCluster])
		}
	})
}

// wake enqueues a cluster's deleted Machines whose drain has not started.
func (g *protector) wake(namespace, cluster string) {
	for _, m := range g.Machines.InCluster(namespace, cluster) {
		if m.DeletionTimestamp != nil && !drainStarted(m) {
			g.Machines.Enqueue(namespace, m.Name)
		}
	}
}

func (g *protector) forget(namespace, name string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.released, namespace+"/"+name)
}

func nodeReady(m *v1.Machine) bool {
	return conditions.True(m.Status.Conditions, v1.ConditionNodeReady)
}

func drainStarted(m *v1.Machine) bool {
	return meta.FindStatusCondition(m.Status.Conditions, v1.ConditionDrained) != nil
}

func (g *protector) leaving(m *v1.Machine) bool {
	return drainStarted(m) || g.released[m.Namespace+"/"+m.Name] == m.UID
}

// release allows a Machine's deletion to proceed, or returns what it waits for. A Machine that is not in service never waits.
func (g *protector) release(cluster *v1.Cluster, m *v1.Machine, inService bool) (waitingFor string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if inService && !g.leaving(m) {
		waitingFor = g.obstacle(cluster, m)
	}
	if waitingFor == "" {
		g.released[m.Namespace+"/"+m.Name] = m.UID
	}
	return waitingFor
}

func (g *protector) obstacle(cluster *v1.Cluster, m *v1.Machine) string {
	others := slices.DeleteFunc(g.Machines.InCluster(cluster.Namespace, cluster.Name), func(other *v1.Machine) bool { return other.UID == m.UID })
	group, replaced := g.GroupOf(cluster, m)
	if !replaced {
		return g.predecessor(cluster, others)
	}
	if group.Absent {
		return group.Name + " to be created again"
	}
	staying := slices.DeleteFunc(others, func(other *v1.Machine) bool { return g.leaving(other) || !machinegroup.Selects(group.Selector, other) })
	available := 0
	for _, view := range g.Candidates(cluster, staying, group.MinReadySeconds) {
		if view.Available && (!runsControlPlaneOrEtcd(m) || machinegroup.MemberStatus(cluster, view.Name).Healthy) {
			available++
		}
	}
	if available < group.MinAvailable {
		return fmt.Sprintf("its replacement: %s needs %d available machines, and would have %d", group.Name, group.MinAvailable, available)
	}
	return ""
}

// predecessor names a Machine to wait for, so that Machines without a replacement are deleted one at a time.
func (g *protector) predecessor(cluster *v1.Cluster, others []*v1.Machine) string {
	for _, other := range others {
		if !g.leaving(other) || !nodeReady(other) {
			continue
		}
		if _, replaced := g.GroupOf(cluster, other); !replaced {
			return "machine " + other.Name + " to be deleted first"
		}
	}
	return ""
}

// protectionHold returns why deletionProtection blocks the Machine's drain, or "".
func (s *deletion) protectionHold() string {
	if !s.cluster.Protected() {
		return ""
	}
	m, node := s.machine, s.node
	down := m.Spec.ProviderID == "" || errors.Is(node.err, errNoAPI) || node.reachable && !node.ready()
	waitingFor := s.protector.release(s.cluster, m, !down && !s.failedMember())
	if waitingFor == "" {
		return ""
	}
	// A machine can become available just because minReadySeconds has passed, which triggers no event.
	s.requeueAfter(pollInterval / 3)
	return fmt.Sprintf("its Cluster has deletionProtection, so it waits for %s; to let it go now, run "+
		"`kubectl patch clusters.slipway.dev %s -n %s --type merge -p '{\"spec\":{\"deletionProtection\":false}}'`",
		waitingFor, s.cluster.Name, m.Namespace)
}

// unblockOwner lets the foreground deletion of the Machine's owner finish, if that owner is to be created again.
// Otherwise the Machine would wait for a replacement that only the new owner can create.
func (s *deletion) unblockOwner(ctx context.Context) error {
	m := s.machine
	owner := metav1.GetControllerOfNoCopy(m)
	if owner == nil || owner.BlockOwnerDeletion == nil || !*owner.BlockOwnerDeletion {
		return nil
	}
	set, inSet := s.MachineSets.Get(m.Namespace, machinegroup.ControllerName(m, "MachineSet"))
	plane, inPlane := s.ControlPlanes.Get(m.Namespace, machinegroup.ControllerName(m, "ControlPlane"))
	terminating := inSet && set.DeletionTimestamp != nil || inPlane && plane.DeletionTimestamp != nil
	if _, replaced := s.GroupOf(s.cluster, m); !terminating || !replaced {
		return nil
	}
	owner.BlockOwnerDeletion = new(false)
	return s.Machines.Save(ctx, m)
}
