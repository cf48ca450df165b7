package provisioner

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// generatedPools returns the MachineDeployments that were made from the Cluster's spec and are not being deleted.
func (s *pass) generatedPools() []*v1.MachineDeployment {
	return slices.DeleteFunc(s.runtime.MachineDeployments.InCluster(s.cluster.Namespace, s.cluster.Name), func(pool *v1.MachineDeployment) bool {
		return !s.generated(pool) || pool.DeletionTimestamp != nil
	})
}

func (s *pass) machinesIn(pool *v1.MachineDeployment) []*v1.Machine {
	return slices.DeleteFunc(s.machines(), func(m *v1.Machine) bool {
		own := s.poolOf(m)
		return own == nil || own.Name != pool.Name
	})
}

// copyPoolAfterCapacity is copyPool, but leaves a pool its size until the capacity that replaces its machines is available.
func (s *pass) copyPoolAfterCapacity(part *v1.MachineDeployment, c copier, pool v1.Pool, workers capacity) {
	lacking, size := "", part.Spec.Replicas
	if part.UID != "" && s.described == nil {
		lacking = workers.lacking(part)
	}
	copyPool(part, c, s.cluster.Name, pool)
	if lacking == "" || *part.Spec.Replicas >= *size {
		return
	}
	s.wait(v1.ReasonPoolCapacity, fmt.Sprintf("%s before pool %s shrinks; `kubectl scale machinedeployments.slipway.dev %[2]s -n %s --replicas %d` shrinks it now",
		lacking, part.Name, part.Namespace, *part.Spec.Replicas))
	part.Spec.Replicas = size
	c.next["replicas"], c.next["autoscale"] = c.last["replicas"], c.last["autoscale"]
}

// removePools takes away the pools that have left the spec, one after the other as the plan lists them.
func (s *pass) removePools(ctx context.Context, workers capacity) error {
	for _, pool := range s.generatedPools() {
		if _, inSpec := workers.wanted[pool.Name]; inSpec {
			continue
		}
		machines := s.env().Candidates(s.cluster, s.machinesIn(pool), pool.Spec.Strategy.MinReadySeconds)
		runsPods := slices.ContainsFunc(machines, func(m rollout.Machine) bool { return m.Joined || m.Unseen })
		if s.described != nil || !runsPods {
			if err := drop(ctx, s, s.runtime.MachineDeployments, pool); err != nil {
				return err
			}
			continue
		}
		if s.cautiousWith(pool) {
			continue
		}
		if lacking := workers.lacking(pool); lacking != "" {
			s.wait(v1.ReasonPoolCapacity, fmt.Sprintf("%s before pool %s is removed; `slipway delete pool %[2]s -n %s` removes it now", lacking, pool.Name, pool.Namespace))
			return nil
		}
		return s.scaleTowardsZero(ctx, pool, machines)
	}
	return nil
}

// scaleTowardsZero takes the next step in a pool's removal. Until the last, the pool can be put back in the spec.
func (s *pass) scaleTowardsZero(ctx context.Context, pool *v1.MachineDeployment, machines []rollout.Machine) error {
	what := fmt.Sprintf("the machines of pool %s, which has left the spec, to be drained and deleted", pool.Name)
	if held := s.env().DescribeHeld(pool.Namespace, pool.Status.HeldMachines); held != "" {
		what += ": " + held
	} else if laggard := machinegroup.Laggard(s.machinesIn(pool)); laggard != "" {
		what += ": " + laggard
	}
	s.wait("Machines", what)

	record := copied(pool)
	_, untouched := record["paused"]
	removal := rollout.Removal{Replicas: int(*pool.Spec.Replicas), Strategy: pool.Spec.Strategy, Machines: machines, Begun: pool.Spec.Paused && !untouched}
	size := removal.NextSize()
	if size == removal.Replicas {
		return nil
	}
	// It is paused so that no rollout creates machines. Without their record, these fields are copied again if it comes back.
	pool = pool.DeepCopy()
	pool.Spec.Replicas, pool.Spec.Paused = new(int32(size)), true
	delete(record, "replicas")
	delete(record, "autoscale")
	delete(record, "paused")
	delete(pool.Annotations, v1.AnnotationAutoscaleMin)
	delete(pool.Annotations, v1.AnnotationAutoscaleMax)
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	pool.Annotations[annotationCopied] = string(text)
	_, err = s.runtime.MachineDeployments.Update(ctx, pool)
	return s.unlessOvertaken(err)
}

// survivors returns the Machines that a group which is being created has from an earlier one of its name.
func (s *pass) survivors(selector metav1.LabelSelector) []*v1.Machine {
	return slices.DeleteFunc(s.machines(), func(m *v1.Machine) bool { return !machinegroup.Selects(selector, m) })
}

// keepRestartTime gives a new template the last `rollout restart` of its surviving machines, which it would otherwise replace.
func keepRestartTime(template *v1.MachineTemplate, survivors []*v1.Machine) {
	if len(survivors) == 0 {
		return
	}
	newest := slices.MaxFunc(survivors, func(a, b *v1.Machine) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	if at, restarted := newest.Annotations[v1.AnnotationRestartedAt]; restarted {
		template.Metadata.Annotations = map[string]string{v1.AnnotationRestartedAt: at}
	}
}

// keepSurvivors makes a new pool fit its surviving machines. An autoscaled pool's size is recorded nowhere else.
func keepSurvivors(part *v1.MachineDeployment, pool v1.Pool, survivors []*v1.Machine) {
	keepRestartTime(&part.Spec.Template, survivors)
	if bounds := pool.Autoscale; bounds != nil && len(survivors) > 0 {
		part.Spec.Replicas = new(min(max(int32(len(survivors)), bounds.Min), bounds.Max))
	}
}
