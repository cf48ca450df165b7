package provisioner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// annotationCopied holds a digest of each field as it was last copied from the
// Cluster. An edit made on the part itself lasts until that field changes in the Cluster.
const annotationCopied = "slipway.dev/copied"

type copier struct {
	last, next map[string]string
	// cautious puts off the fields whose change disrupts.
	cautious bool
	// correcting lets a new machine config through all the same.
	correcting bool
}

// copyRisky is copyField for a change that disrupts if risky is true.
func copyRisky[T any](c copier, field string, to *T, from T, risky bool) {
	if c.next[field] = c.last[field]; !c.cautious || !risky {
		copyField(c, field, to, from)
	}
}

func (c copier) changed(field, digest string) bool {
	c.next[field] = digest
	return c.last[field] != digest
}

func copyField[T any](c copier, field string, to *T, from T) {
	if c.changed(field, digest(nil, from)) {
		*to = from
	}
}

func (c copier) template(to *v1.MachineSpec, machine v1.MachineConfig, options v1.NodeOptions) {
	// A new credential replaces no machine, and may be what a repair is waiting for.
	recredited := to.MachineConfig
	recredited.CredentialSecret = machine.CredentialSecret
	copyRisky(c, "machine", &to.MachineConfig, machine, !c.correcting && !equality.Semantic.DeepEqual(recredited, machine))
	copyField(c, "labels", &to.Labels, options.Labels)
	copyRisky(c, "taints", &to.Taints, options.Taints, evicts(to.Taints, options.Taints))
	copyField(c, "drain", &to.Drain, options.Drain)
}

// cautious is true while no machine may be replaced or removed for the spec: while that is held, and
// while the engine is at work, unless that waits for a machine to go.
func (s *pass) cautious() bool {
	state := s.state
	return s.described == nil && (s.plan != nil || state.Applied != nil && !s.memo.blocked && (state.Busy != "" || s.due() != nil))
}

// strategyOf returns the strategy that a pool has once the spec is copied to it.
func (s *pass) strategyOf(part *v1.MachineDeployment) v1.Strategy {
	for _, pool := range s.cluster.Spec.Pools {
		if v1.PoolName(s.cluster.Name, pool.Name) == part.Name && s.generated(part) && copied(part)["strategy"] != digest(nil, pool.Strategy) {
			return pool.Strategy
		}
	}
	return part.Spec.Strategy
}

// restamp starts the replacement of a pool's machines once an upgrade has come to them, if that is how the pool upgrades.
func (s *pass) restamp(pool *v1.MachineDeployment) bool {
	if s.described != nil || !s.upgradesByReplacementNow(pool) {
		return false
	}
	template := &pool.Spec.Template.Metadata
	left := slices.ContainsFunc(s.machines(), func(m *v1.Machine) bool {
		own := s.poolOf(m)
		return own != nil && own.Name == pool.Name && m.DeletionTimestamp == nil && s.behind(m) &&
			m.Annotations[v1.AnnotationRestartedAt] == template.Annotations[v1.AnnotationRestartedAt]
	})
	if left {
		template.Annotations = machinegroup.Replace(template.Annotations, nil, map[string]string{v1.AnnotationRestartedAt: s.now.UTC().Format(time.RFC3339Nano)})
	}
	return left
}

func copied(part metav1.Object) (record map[string]string) {
	// A record that cannot be read has every field copied again.
	_ = json.Unmarshal([]byte(part.GetAnnotations()[annotationCopied]), &record)
	return record
}

// drop deletes a part that has left the spec.
func drop[T lifecycle.Object](ctx context.Context, s *pass, parts *lifecycle.Kind[T], part T) error {
	if s.described != nil {
		g := s.groupOf(part)
		if s.described.remove(g, len(g.machines), g.target+" has left the spec"); len(g.machines) == 0 {
			s.described.later = append(s.described.later, v1.Action{Verb: v1.VerbDelete, Target: g.target, Reason: "it has left the spec"})
		}
	}
	if s.described != nil || s.cautiousWith(part) {
		return nil
	}
	return parts.Delete(ctx, part, metav1.DeletePropagationForeground)
}

// syncTopology keeps a ControlPlane or a MachineDeployment for each group of machines in the spec.
func (s *pass) syncTopology(ctx context.Context) (err error) {
	spec, cluster := s.cluster.Spec.DeepCopy(), s.cluster.Name
	// No machine is made for a spec that is refused or incomplete, or before the endpoint is stored.
	if s.desired == nil || s.engineRunsPools() || s.described == nil && slices.ContainsFunc(spec.Machines(), func(c v1.MachineConfig) bool { return !s.infrastructureReady(c.Driver) }) {
		return nil
	}
	workers := newCapacity(s.env(), s.cluster)
	for _, pool := range s.generatedPools() {
		if s.described != nil {
			break
		}
		if err := workers.record(ctx, pool); err != nil {
			return s.unlessOvertaken(err)
		}
	}
	planes := map[string]*v1.ControlPlanePool{v1.ControlPlaneName(cluster): spec.ControlPlane, v1.EtcdName(cluster): spec.Etcd}
	for _, name := range slices.Sorted(maps.Keys(planes)) {
		if pool := planes[name]; pool != nil {
			err = errors.Join(err, syncPart(ctx, s, s.runtime.ControlPlanes, &v1.ControlPlane{}, "ControlPlane", name, func(part *v1.ControlPlane, c copier) {
				part.Spec.ClusterName = cluster
				copyRisky(c, "replicas", &part.Spec.Replicas, pool.Replicas, true)
				copyRisky(c, "roles", &part.Spec.Template.Spec.Roles, rolesOf(spec, pool), true)
				copyField(c, "healthCheck", &part.Spec.HealthCheck, pool.HealthCheck)
				c.template(&part.Spec.Template.Spec, pool.Machine, pool.NodeOptions)
				if part.UID == "" {
					keepRestartTime(&part.Spec.Template, s.survivors(machinegroup.ControlPlaneSelector(name)))
				}
			}))
		}
	}
	pools := map[string]bool{}
	for _, pool := range spec.Pools {
		name := v1.PoolName(cluster, pool.Name)
		pools[name] = true
		err = errors.Join(err, syncPart(ctx, s, s.runtime.MachineDeployments, &v1.MachineDeployment{}, "MachineDeployment", name, func(part *v1.MachineDeployment, c copier) {
			s.copyPoolAfterCapacity(part, c, pool, workers)
			if part.UID == "" {
				keepSurvivors(part, pool, s.survivors(part.Spec.Selector))
			}
			if s.restamp(part) && s.plan == nil {
				// One replacement serves for a new config too.
				copyField(c, "machine", &part.Spec.Template.Spec.MachineConfig, pool.Machine)
			}
		}))
	}
	err = errors.Join(err, s.removePools(ctx, workers))
	for _, part := range s.runtime.MachineDeployments.InCluster(s.cluster.Namespace, cluster) {
		if other := part.DeepCopy(); !pools[part.Name] && s.restamp(other) {
			// A pool that is being removed is paused, and the upgrade would wait for it for ever.
			other.Spec.Paused = other.Spec.Paused && !s.generated(other)
			_, writeErr := s.runtime.MachineDeployments.Update(ctx, other)
			err = errors.Join(err, s.unlessOvertaken(writeErr))
		}
	}
	for _, part := range s.runtime.ControlPlanes.InCluster(s.cluster.Namespace, cluster) {
		if planes[part.Name] == nil && s.generated(part) && part.DeletionTimestamp == nil && (s.described != nil || s.dispensable(part)) {
			err = errors.Join(err, drop(ctx, s, s.runtime.ControlPlanes, part))
		}
	}
	return err
}

func rolesOf(spec *v1.ClusterSpec, pool *v1.ControlPlanePool) []v1.Role {
	switch {
	case len(pool.Roles) > 0:
		return slices.Sorted(slices.Values(pool.Roles))
	case pool == spec.Etcd:
		return []v1.Role{v1.RoleEtcd}
	case spec.Etcd != nil:
		return []v1.Role{v1.RoleControlPlane}
	}
	return []v1.Role{v1.RoleControlPlane, v1.RoleEtcd}
}

func copyPool(part *v1.MachineDeployment, c copier, cluster string, pool v1.Pool) {
	if part.UID == "" {
		labels := map[string]string{v1.LabelCluster: cluster, v1.LabelPool: pool.Name}
		part.Labels[v1.LabelPool] = pool.Name
		part.Spec = v1.MachineDeploymentSpec{ClusterName: cluster, Replicas: pool.Replicas, Selector: metav1.LabelSelector{MatchLabels: labels}}
		part.Spec.Template.Metadata.Labels, part.Spec.Template.Spec.Roles = labels, []v1.Role{v1.RoleWorker}
	}
	if pool.Autoscale == nil {
		// Machines that were added now, with a config that is about to change, would be replaced next.
		copyRisky(c, "replicas", &part.Spec.Replicas, pool.Replicas, *pool.Replicas < *part.Spec.Replicas || c.last["machine"] != digest(nil, pool.Machine))
	}
	if bounds := pool.Autoscale; c.cautious && bounds != nil && bounds.Max < *part.Spec.Replicas {
		c.next["autoscale"] = c.last["autoscale"]
	} else if c.changed("autoscale", digest(nil, bounds)) {
		delete(part.Annotations, v1.AnnotationAutoscaleMin)
		delete(part.Annotations, v1.AnnotationAutoscaleMax)
		if bounds != nil {
			part.Annotations[v1.AnnotationAutoscaleMin], part.Annotations[v1.AnnotationAutoscaleMax] = strconv.Itoa(int(bounds.Min)), strconv.Itoa(int(bounds.Max))
			part.Spec.Replicas = new(min(max(*part.Spec.Replicas, bounds.Min), bounds.Max))
		}
	}
	outdated := part.Status.UpdatedReplicas < part.Status.Replicas
	copyRisky(c, "strategy", &part.Spec.Strategy, pool.Strategy, outdated && part.Spec.Strategy.Type == v1.StrategyOnDelete)
	copyField(c, "healthCheck", &part.Spec.HealthCheck, pool.HealthCheck)
	copyRisky(c, "paused", &part.Spec.Paused, pool.Paused, part.Spec.Paused && outdated)
	c.template(&part.Spec.Template.Spec, pool.Machine, pool.NodeOptions)
}

// generated reports whether a part was made from this Cluster's spec.
func (s *pass) generated(part metav1.Object) bool {
	_, copied := part.GetAnnotations()[annotationCopied]
	return copied && metav1.IsControlledBy(part, s.cluster)
}

func syncPart[T lifecycle.Object](ctx context.Context, s *pass, parts *lifecycle.Kind[T], part T, kind, name string, fill func(T, copier)) error {
	stored, exists := parts.Get(s.cluster.Namespace, name)
	c := copier{next: map[string]string{}}
	switch {
	case !exists:
		part.SetNamespace(s.cluster.Namespace)
		part.SetName(name)
		part.SetLabels(map[string]string{v1.LabelCluster: s.cluster.Name})
		part.SetAnnotations(map[string]string{})
		part.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(s.cluster, v1.GroupVersion.WithKind("Cluster"))})
	case !s.generated(stored):
		s.wait("Conflict", fmt.Sprintf("the name of %s %s, which this Cluster did not make; rename the pool or delete that object", kind, name))
		s.again(recheck)
		return nil
	case stored.GetDeletionTimestamp() != nil:
		return nil
	default:
		part = stored.DeepCopyObject().(T)
		c.last, c.cautious = copied(part), s.cautiousWith(part)
		c.correcting = c.cautious && s.plan == nil && s.unsettled(part)
	}
	fill(part, c)
	if s.described != nil {
		if !exists {
			s.described.change(group{}, s.groupOf(part))
		} else if !equality.Semantic.DeepEqual(stored, part) {
			s.described.change(s.groupOf(stored), s.groupOf(part))
		}
		return nil
	}
	record, err := json.Marshal(c.next)
	part.GetAnnotations()[annotationCopied] = string(record)
	switch {
	case err != nil:
	case !exists:
		_, err = parts.Create(ctx, part)
	case !equality.Semantic.DeepEqual(stored, part):
		_, err = parts.Update(ctx, part)
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		s.wait("Topology", kind+" "+name+" to be updated")
		s.againFor(drivers.Progress{})
	} else if err != nil {
		return fmt.Errorf("write %s %s: %w", kind, name, err)
	}
	return nil
}

// dispensable reports whether other members do all that a ControlPlane's machines do.
// Deletion cannot be taken back, so a slip in the spec must not start it.
func (s *pass) dispensable(plane *v1.ControlPlane) bool {
	for _, role := range plane.Spec.Template.Spec.Roles {
		covered := slices.ContainsFunc(s.machines(), func(m *v1.Machine) bool {
			member, known := s.known(m)
			return known && member.Joined && m.DeletionTimestamp == nil && m.Spec.HasRole(role) && !metav1.IsControlledBy(m, plane)
		})
		if !covered && role != v1.RoleWorker && s.state.Initialized {
			s.wait("LastControlPlane", fmt.Sprintf("another machine with the role %s before ControlPlane %s, which has left the spec, is deleted", role, plane.Name))
			return false
		}
	}
	return true
}

// awaitTopology adds a wait for each group of machines that is not yet as its spec says.
func (s *pass) awaitTopology() {
	await := func(kind string, part metav1.Object, observed int64, list []metav1.Condition) {
		switch ready := conditions.Get(list, v1.ConditionReady); {
		case part.GetDeletionTimestamp() != nil:
			s.wait("Machines", fmt.Sprintf("%s %s to be deleted", kind, part.GetName()))
		case observed < part.GetGeneration():
			s.wait("Machines", kind+" "+part.GetName())
		case ready.Status != metav1.ConditionTrue && ready.Reason != "Paused":
			s.wait("Machines", fmt.Sprintf("%s %s (%s)", kind, part.GetName(), ready.Message))
		}
	}
	for _, part := range s.runtime.ControlPlanes.InCluster(s.cluster.Namespace, s.cluster.Name) {
		await("control plane", part, part.Status.ObservedGeneration, part.Status.Conditions)
	}
	for _, part := range s.runtime.MachineDeployments.InCluster(s.cluster.Namespace, s.cluster.Name) {
		await("pool", part, part.Status.ObservedGeneration, part.Status.Conditions)
	}
}
