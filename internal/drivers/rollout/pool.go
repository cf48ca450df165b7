package rollout

import (
	"fmt"
	"slices"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Pool is what decisions know of a MachineDeployment.
type Pool struct {
	Replicas int
	Strategy v1.Strategy
	Paused   bool
	// Hold, if set, is what the replacement of outdated machines waits for.
	Hold string
	// ScaledDown is true if the sets were last sized for more replicas.
	ScaledDown bool
	// Sets are oldest first. Unless the pool is paused, the last has the present template.
	Sets []Set
}

func (p Pool) unseen() bool {
	return slices.ContainsFunc(p.Sets, func(set Set) bool {
		return slices.ContainsFunc(Active(set.Machines), func(m Machine) bool { return m.Unseen })
	})
}

// rolls reports whether outdated machines are being replaced.
func (p Pool) rolls() bool {
	return !p.Paused && p.Strategy.Type != v1.StrategyOnDelete && p.Hold == "" && !p.unseen()
}

// Set is what decisions know of a MachineSet.
type Set struct {
	Replicas int
	Machines []Machine
}

// Sizes returns the size that each set should have now. If machines are left
// to replace, it also says what that waits for.
func Sizes(pool Pool) (sizes []int, waitingFor string) {
	if len(pool.Sets) == 0 {
		return nil, ""
	}
	latest, outdated := len(pool.Sets)-1, 0
	for i, set := range pool.Sets {
		sizes = append(sizes, set.Replicas)
		if i != latest {
			outdated += max(set.Replicas, len(set.Machines))
		}
	}
	switch {
	case outdated == 0:
		sizes[latest] = pool.Replicas
		return sizes, ""
	case sum(sizes) > pool.Replicas && (pool.ScaledDown || inUse(sizes) < 2):
		// A rollout's surge goes too, so that this step can be repeated if only some of the sets are written.
		newResize(pool, sizes).trim(pool.Replicas)
		return sizes, "the pool to shrink"
	case pool.Paused:
		return scaleOnly(pool, sizes), "the pool to be resumed"
	case pool.Strategy.Type == v1.StrategyOnDelete:
		return onDelete(pool, sizes), "outdated machines to be deleted, as the strategy is OnDelete"
	case pool.Hold != "":
		return scaleOnly(pool, sizes), pool.Hold
	case pool.unseen():
		// Every node would look unavailable, and so free to go.
		return scaleOnly(pool, sizes), "the cluster to be seen again"
	}
	return roll(pool, sizes)
}

func sum(sizes []int) (total int) {
	for _, size := range sizes {
		total += size
	}
	return total
}

// footprint is how many instances the sets may come to have at these sizes. A machine that is being deleted still has its own.
func footprint(sets []Set, sizes []int) (total int) {
	for i, set := range sets {
		total += len(set.Machines) + max(0, sizes[i]-len(Active(set.Machines)))
	}
	return total
}

func inUse(sizes []int) int { return count(sizes, func(size int) bool { return size > 0 }) }

// scaleOnly follows the pool's size and moves no machine from one set to another.
func scaleOnly(pool Pool, sizes []int) []int {
	surge, _ := Limits(pool.Strategy, pool.Replicas)
	spare := pool.Replicas + surge - footprint(pool.Sets, sizes)
	newResize(pool, sizes).trim(pool.Replicas + surge)
	// Growth goes to the newest set that is in use, whose template is known to have been wanted.
	slices.Reverse(sizes)
	sizes[max(0, slices.IndexFunc(sizes, func(size int) bool { return size > 0 }))] += max(0, min(spare, pool.Replicas-sum(sizes)))
	slices.Reverse(sizes)
	return sizes
}

func onDelete(pool Pool, sizes []int) []int {
	old := sizes[:len(sizes)-1]
	for i := range old {
		old[i] = min(old[i], len(Active(pool.Sets[i].Machines)))
	}
	newResize(pool, sizes).trim(pool.Replicas)
	sizes[len(old)] = pool.Replicas - sum(old)
	return sizes
}

func roll(pool Pool, sizes []int) ([]int, string) {
	surge, unavailable := Limits(pool.Strategy, pool.Replicas)
	latest, needed := len(sizes)-1, pool.Replicas-unavailable
	sizes[latest] = min(sizes[latest], pool.Replicas)
	r := newResize(pool, sizes)
	available, deleting := 0, 0
	for i, set := range pool.Sets {
		deleting += len(set.Machines) - len(r.victims[i])
		available += r.available(i)
	}
	sizes[latest] += max(0, min(pool.Replicas-sizes[latest], pool.Replicas+surge-footprint(pool.Sets, sizes)))

	// New machines that are not available yet may never be, so they buy the removal of no old one, well or not.
	starting := sizes[latest] - r.available(latest)
	mayGo := func(set int, victim Machine) bool {
		switch {
		case set == latest || victim.HoldsData:
			return false
		case victim.Available:
			return available > needed
		}
		return sum(sizes)-starting > needed
	}
	for {
		victim, shrunk := r.shrink(mayGo)
		if !shrunk {
			break
		}
		if victim.Available {
			available--
		}
	}
	switch {
	case starting > 0:
		return sizes, fmt.Sprintf("new machines to become available: %d of %d are", sizes[latest]-starting, sizes[latest])
	case deleting > 0:
		return sizes, "outdated machines to be drained and deleted"
	}
	return sizes, "outdated machines to be replaced"
}
