package topology

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// annotationAwaited names, on a pool that is to shrink or be removed, the groups that have been given more workers since.
// It is stored before they grow, because afterwards nothing else shows that they did.
const annotationAwaited = "slipway.dev/awaited-capacity"

// capacity compares the workers that a Cluster's spec asks for with those that its groups are set to have.
type capacity struct {
	scope *scope.Scope
	// wanted maps the name of each group in the spec that runs workers to its size once the spec is copied to it.
	wanted  map[string]int32
	growing []string
}

func newCapacity(s *scope.Scope, spec *v1.ClusterSpec) capacity {
	c, cluster := capacity{scope: s, wanted: map[string]int32{}}, s.Cluster
	add := func(group string, has, wanted int32) {
		c.wanted[group] = wanted
		if wanted > has {
			c.growing = append(c.growing, group)
		}
	}
	for _, pool := range spec.Pools {
		name := v1.PoolName(cluster.Name, pool.Name)
		group := &v1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{}}}
		var has int32
		if stored, exists := s.Runtime.MachineDeployments.Get(cluster.Namespace, name); exists && stored.DeletionTimestamp == nil {
			group = stored.DeepCopy()
			has = *stored.Spec.Replicas
		}
		fields := copier{last: copied(group), next: map[string]string{}}
		group.Annotations = map[string]string{}
		copyPool(group, fields, cluster.Name, pool)
		add(name, has, *group.Spec.Replicas)
	}
	if plane := spec.ControlPlane; plane != nil && slices.Contains(plane.Roles, v1.RoleWorker) {
		name := v1.ControlPlaneName(cluster.Name)
		has, wanted := int32(0), *plane.Replicas
		stored, exists := s.Runtime.ControlPlanes.Get(cluster.Namespace, name)
		if exists && stored.Spec.Template.Spec.HasRole(v1.RoleWorker) {
			has = *stored.Spec.Replicas
		}
		if exists && IsCopied(stored, "replicas", wanted) {
			wanted = *stored.Spec.Replicas
		}
		add(name, has, wanted)
	}
	return c
}

// awaited lists the groups whose workers must be available before a pool shrinks.
func (c capacity) awaited(pool *v1.MachineDeployment) []string {
	if wanted, inSpec := c.wanted[pool.Name]; inSpec && wanted >= *pool.Spec.Replicas {
		return nil
	}
	groups := slices.Concat(strings.Fields(pool.Annotations[annotationAwaited]), c.growing)
	groups = slices.DeleteFunc(groups, func(group string) bool { return c.wanted[group] == 0 })
	slices.Sort(groups)
	return slices.Compact(groups)
}

// recordAwaited stores on each of the Cluster's own pools what it waits for, if that has changed.
func (c capacity) recordAwaited(ctx context.Context) error {
	for _, pool := range c.scope.Pools() {
		awaited := strings.Join(c.awaited(pool), " ")
		if !generated(c.scope.Cluster, pool) || pool.DeletionTimestamp != nil || awaited == pool.Annotations[annotationAwaited] {
			continue
		}
		pool = pool.DeepCopy()
		pool.Annotations[annotationAwaited] = awaited
		if awaited == "" {
			delete(pool.Annotations, annotationAwaited)
		}
		if _, err := c.scope.Runtime.MachineDeployments.Update(ctx, pool); err != nil {
			return err
		}
	}
	return nil
}

// lacking describes the first group that a pool waits for and that lacks workers, or returns "".
func (c capacity) lacking(pool *v1.MachineDeployment) string {
	for _, group := range c.awaited(pool) {
		workers, minReadySeconds, cause := c.workersOf(group)
		views, _ := c.scope.Env().View(workers, minReadySeconds)
		_, _, available := machinegroup.Count(views)
		if available >= c.wanted[group] {
			continue
		}
		if cause != "" {
			cause = "; " + cause
		}
		return fmt.Sprintf("%s to have %d available machines (it has %d%s)", group, c.wanted[group], available, cause)
	}
	return ""
}

// workersOf also says what holds the group up, if that is known.
func (c capacity) workersOf(group string) (workers []*v1.Machine, minReadySeconds int32, cause string) {
	runtime, cluster := c.scope.Runtime, c.scope.Cluster
	selector := machinegroup.ControlPlaneSelector(group)
	if pool, ok := runtime.MachineDeployments.Get(cluster.Namespace, group); ok {
		selector = pool.Spec.Selector
		minReadySeconds = pool.Spec.Strategy.MinReadySeconds
		cause = conditions.Get(pool.Status.Conditions, v1.ConditionReady).Message
	}
	workers = slices.DeleteFunc(runtime.Machines.InCluster(cluster.Namespace, cluster.Name), func(m *v1.Machine) bool {
		return !m.Spec.HasRole(v1.RoleWorker) || !machinegroup.Selects(selector, m)
	})
	if laggard := machinegroup.Laggard(workers); laggard != "" {
		cause = laggard
	}
	return workers, minReadySeconds, cause
}
