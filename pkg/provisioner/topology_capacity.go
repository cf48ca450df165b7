package provisioner

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// annotationAwaited names, on a pool that is to shrink or be removed, the groups that have been given more workers since.
// It is stored before they are, because afterwards nothing else shows that they grew.
const annotationAwaited = "slipway.dev/awaited-capacity"

// capacity compares the workers that a Cluster's spec asks for with those that its groups are set to have.
type capacity struct {
	machinegroup.Env
	cluster *v1.Cluster
	// wanted maps the name of each group in the spec that runs workers to its size once the spec is copied to it.
	wanted  map[string]int32
	growing []string
}

func newCapacity(env machinegroup.Env, cluster *v1.Cluster) capacity {
	c := capacity{Env: env, cluster: cluster, wanted: map[string]int32{}}
	for _, pool := range cluster.Spec.Pools {
		name := v1.PoolName(cluster.Name, pool.Name)
		part := &v1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{}}}
		var has int32
		if stored, exists := c.MachineDeployments.Get(cluster.Namespace, name); exists && stored.DeletionTimestamp == nil {
			part, has = stored.DeepCopy(), *stored.Spec.Replicas
		}
		last := copied(part)
		part.Annotations = map[string]string{}
		copyPool(part, copier{last: last, next: map[string]string{}}, cluster.Name, pool)
		c.add(name, has, *part.Spec.Replicas)
	}
	if plane := cluster.Spec.ControlPlane; plane != nil && slices.Contains(plane.Roles, v1.RoleWorker) {
		name := v1.ControlPlaneName(cluster.Name)
		has, wanted := int32(0), *plane.Replicas
		stored, exists := c.ControlPlanes.Get(cluster.Namespace, name)
		if exists && stored.Spec.Template.Spec.HasRole(v1.RoleWorker) {
			has = *stored.Spec.Replicas
		}
		if exists && copied(stored)["replicas"] == digest(nil, plane.Replicas) {
			wanted = *stored.Spec.Replicas
		}
		c.add(name, has, wanted)
	}
	return c
}

func (c *capacity) add(group string, has, wanted int32) {
	c.wanted[group] = wanted
	if wanted > has {
		c.growing = append(c.growing, group)
	}
}

func (c capacity) shrinks(pool *v1.MachineDeployment) bool {
	wanted, inSpec := c.wanted[pool.Name]
	return !inSpec || wanted < *pool.Spec.Replicas
}

// awaited lists the groups whose workers must be available before a pool shrinks.
func (c capacity) awaited(pool *v1.MachineDeployment) []string {
	if !c.shrinks(pool) {
		return nil
	}
	groups := slices.Concat(strings.Fields(pool.Annotations[annotationAwaited]), c.growing)
	groups = slices.DeleteFunc(groups, func(group string) bool { return c.wanted[group] == 0 })
	slices.Sort(groups)
	return slices.Compact(groups)
}

// record stores what a pool waits for, if that has changed.
func (c capacity) record(ctx context.Context, pool *v1.MachineDeployment) error {
	awaited := strings.Join(c.awaited(pool), " ")
	if awaited == pool.Annotations[annotationAwaited] {
		return nil
	}
	pool = pool.DeepCopy()
	pool.Annotations[annotationAwaited] = awaited
	if awaited == "" {
		delete(pool.Annotations, annotationAwaited)
	}
	_, err := c.MachineDeployments.Update(ctx, pool)
	return err
}

// lacking describes the first group that a pool waits for which lacks workers, or returns "".
func (c capacity) lacking(pool *v1.MachineDeployment) string {
	for _, group := range c.awaited(pool) {
		workers, minReadySeconds, cause := c.workersOf(group)
		views, _ := c.View(workers, minReadySeconds)
		if _, _, available := machinegroup.Count(views); available < c.wanted[group] {
			return strings.TrimSuffix(fmt.Sprintf("%s to have %d available machines (it has %d; %s", group, c.wanted[group], available, cause), "; ") + ")"
		}
	}
	return ""
}

// workersOf also says what holds the group up, if that is known.
func (c capacity) workersOf(group string) (workers []*v1.Machine, minReadySeconds int32, cause string) {
	selector := machinegroup.ControlPlaneSelector(group)
	if pool, ok := c.MachineDeployments.Get(c.cluster.Namespace, group); ok {
		selector, minReadySeconds = pool.Spec.Selector, pool.Spec.Strategy.MinReadySeconds
		cause = conditions.Get(pool.Status.Conditions, v1.ConditionReady).Message
	}
	workers = slices.DeleteFunc(c.Machines.InCluster(c.cluster.Namespace, c.cluster.Name), func(m *v1.Machine) bool {
		return !m.Spec.HasRole(v1.RoleWorker) || !machinegroup.Selects(selector, m)
	})
	if laggard := machinegroup.Laggard(workers); laggard != "" {
		cause = laggard
	}
	return workers, minReadySeconds, cause
}
