package machinedeployment

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/drivers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	defaultHistory = 10
	// annotationPoolReplicas holds the pool's replicas when a set was last sized. It tells a scale-down from a rollout's surge.
	annotationPoolReplicas = "slipway.dev/pool-replicas"
)

// Revision returns a MachineSet's place in its pool's history, or 0.
func Revision(set *v1.MachineSet) int {
	revision, _ := strconv.Atoi(set.Annotations[machinegroup.AnnotationRevision])
	return revision
}

// syncSets computes the desired state of every MachineSet, and then writes those that differ.
func (r *reconciler) syncSets(ctx context.Context, cluster *v1.Cluster) error {
	pool := r.pool
	stored, err := machinegroup.Claim(ctx, r.Env, r.MachineDeployments, pool, kind, pool.Spec.Selector, r.MachineSets, pool.Spec.ClusterName)
	if err != nil {
		return err
	}
	sets := r.order(stored)
	r.hold, r.after = r.RolloutHold(cluster)
	input := rollout.Pool{Replicas: int(*pool.Spec.Replicas), Strategy: pool.Spec.Strategy, Paused: pool.Spec.Paused, Hold: r.hold}
	for _, set := range sets {
		views := r.Candidates(cluster, r.MachinesOf(set, pool.Spec.ClusterName), pool.Spec.Strategy.MinReadySeconds)
		sizedFor, _ := strconv.Atoi(set.Annotations[annotationPoolReplicas])
		input.ScaledDown = input.ScaledDown || sizedFor > input.Replicas
		input.Sets = append(input.Sets, rollout.Set{Replicas: int(*set.Spec.Replicas), Machines: views})
	}
	var sizes []int
	sizes, r.waitingFor = rollout.Sizes(input)
	r.heldMachines = rollout.Held(input, sizes)
	history := defaultHistory
	if limit := pool.Spec.RevisionHistoryLimit; limit != nil {
		history = int(*limit)
	}
	// Write the newest set first. If a later write fails, the pool then has too many machines rather than too few.
	for i, set := range slices.Backward(sets) {
		if latest := i == len(sets)-1; !latest && sizes[i] == 0 && len(input.Sets[i].Machines) == 0 {
			history--
			if history < 0 && *set.Spec.Replicas == 0 {
				if err := r.MachineSets.Delete(ctx, set, metav1.DeletePropagationForeground); err != nil {
					return err
				}
				continue
			}
		}
		r.configure(set, sizes[i], i == len(sets)-1, len(input.Sets[i].Machines) > 0)
		if err := r.write(ctx, set, stored); err != nil {
			return err
		}
	}
	return nil
}

// order returns copies of the sets, oldest first. Unless the pool is paused, the last one has the pool's template, and may be new.
func (r *reconciler) order(stored []*v1.MachineSet) (sets []*v1.MachineSet) {
	for _, set := range stored {
		if set.DeletionTimestamp == nil {
			sets = append(sets, set.DeepCopy())
		}
	}
	slices.SortStableFunc(sets, func(a, b *v1.MachineSet) int { return cmp.Compare(Revision(a), Revision(b)) })
	if r.pool.Spec.Paused && len(sets) > 0 {
		return sets
	}
	hash, next := machinegroup.Hash(r.pool.Spec.Template), 1
	if len(sets) > 0 {
		last := sets[len(sets)-1]
		next = Revision(last) + 1
		if machinegroup.Hash(last.Spec.Template) == hash && next > 1 {
			return sets
		}
	}
	current := r.newSet(hash)
	if i := slices.IndexFunc(sets, func(set *v1.MachineSet) bool { return machinegroup.Hash(set.Spec.Template) == hash }); i >= 0 {
		current = sets[i]
		sets = slices.Delete(sets, i, i+1)
	}
	metav1.SetMetaDataAnnotation(&current.ObjectMeta, machinegroup.AnnotationRevision, strconv.Itoa(next))
	return append(sets, current)
}

func (r *reconciler) newSet(hash string) *v1.MachineSet {
	pool := r.pool.DeepCopy()
	set := &v1.MachineSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pool.Namespace, Name: pool.Name[:min(len(pool.Name), 240)] + "-" + hash,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pool, v1.GroupVersion.WithKind(kind))},
		},
		Spec: v1.MachineSetSpec{ClusterName: pool.Spec.ClusterName, Replicas: new(int32(0)), Selector: pool.Spec.Selector, Template: pool.Spec.Template},
	}
	metav1.AddLabelToSelector(&set.Spec.Selector, machinegroup.LabelTemplateHash, hash)
	return set
}

// configure sets a MachineSet's replicas. It also copies the in-place fields to the latest set and to any set that has machines.
func (r *reconciler) configure(set *v1.MachineSet, size int, latest, inUse bool) {
	spec := r.pool.Spec.DeepCopy()
	set.Spec.Replicas = new(int32(size))
	delete(set.Annotations, annotationPoolReplicas)
	if size > 0 {
		metav1.SetMetaDataAnnotation(&set.ObjectMeta, annotationPoolReplicas, strconv.Itoa(int(*spec.Replicas)))
	}
	delete(set.Annotations, machinegroup.AnnotationRetired)
	if !latest && spec.Strategy.Type == v1.StrategyOnDelete {
		metav1.SetMetaDataAnnotation(&set.ObjectMeta, machinegroup.AnnotationRetired, "true")
	}
	if !latest && !inUse {
		return
	}
	set.Spec.MinReadySeconds, set.Spec.DeletePolicy = spec.Strategy.MinReadySeconds, spec.Strategy.DeletePolicy
	template := &set.Spec.Template
	machinegroup.CopyInPlace(&template.Spec, spec.Template.Spec)
	template.Spec.LifecycleHooks = spec.Template.Spec.LifecycleHooks
	restarted, wasRestarted := template.Metadata.Annotations[v1.AnnotationRestartedAt]
	template.Metadata.Annotations = machinegroup.Replace(spec.Template.Metadata.Annotations, []string{v1.AnnotationRestartedAt}, nil)
	if wasRestarted {
		template.Metadata.Annotations[v1.AnnotationRestartedAt] = restarted
	}
	template.Metadata.Labels = machinegroup.Replace(spec.Template.Metadata.Labels, nil, set.Spec.Selector.MatchLabels)
	set.Labels = machinegroup.Replace(set.Labels, nil, template.Metadata.Labels)
	set.Labels[v1.LabelCluster] = spec.ClusterName
}

func (r *reconciler) write(ctx context.Context, set *v1.MachineSet, stored []*v1.MachineSet) (err error) {
	was := int32(0)
	if i := slices.IndexFunc(stored, func(s *v1.MachineSet) bool { return s.UID == set.UID }); i < 0 {
		_, err = r.MachineSets.Create(ctx, set)
	} else if was = *stored[i].Spec.Replicas; !equality.Semantic.DeepEqual(stored[i], set) {
		_, err = r.MachineSets.Update(ctx, set)
	}
	if err != nil {
		return fmt.Errorf("write MachineSet %s: %w", set.Name, err)
	}
	if was != *set.Spec.Replicas {
		r.Events.Eventf(r.pool, corev1.EventTypeNormal, "Scaled", "scaled MachineSet %s from %d to %d", set.Name, was, *set.Spec.Replicas)
	}
	return nil
}
