package rollout

import (
	"slices"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// resize holds the sizes that a pool's sets are being given. A set chooses its own victims,
// so the pool keeps its order by shrinking the set whose next victim goes first.
type resize struct {
	policy v1.DeletePolicy
	sizes  []int
	// victims has each set's active machines, in the order in which they go.
	victims [][]Machine
}

func newResize(pool Pool, sizes []int) resize {
	r := resize{policy: pool.Strategy.DeletePolicy, sizes: sizes}
	for _, set := range pool.Sets {
		r.victims = append(r.victims, Victims(set.Machines, r.policy))
	}
	return r
}

// kept returns the machines that a set has once it has shrunk to its size.
func (r resize) kept(set int) []Machine {
	return r.victims[set][max(0, len(r.victims[set])-r.sizes[set]):]
}

// available counts the available machines among those that a set keeps.
func (r resize) available(set int) int {
	return count(r.kept(set), func(m Machine) bool { return m.Available })
}

// next returns the machine that goes if a set shrinks by one more. That may be one that is yet to be created.
func (r resize) next(set int) Machine {
	if kept := r.kept(set); len(kept) == r.sizes[set] {
		return kept[0]
	}
	return Machine{Missing: true}
}

// shrink makes smaller by one the set whose next victim goes first, of those that are allowed. It returns that victim.
func (r resize) shrink(allowed func(set int, victim Machine) bool) (victim Machine, shrunk bool) {
	chosen := -1
	for set, size := range r.sizes {
		if size == 0 || !allowed(set, r.next(set)) {
			continue
		}
		if chosen < 0 || compareVictims(r.next(set), victim, r.policy) < 0 {
			chosen, victim = set, r.next(set)
		}
	}
	if chosen >= 0 {
		r.sizes[chosen]--
	}
	return victim, chosen >= 0
}

// trim shrinks the sets until they have no more than a total.
func (r resize) trim(total int) {
	for range sum(r.sizes) - total {
		r.shrink(func(int, Machine) bool { return true })
	}
}

// Held names the machines that would be deleted now, with the sets at these sizes, but for the volumes that they hold.
func Held(pool Pool, sizes []int) (names []string) {
	r := newResize(pool, sizes)
	latest := len(sizes) - 1
	// A rollout is stalled when its new machines are available and every old set has come to a machine that holds data.
	stalled := latest > 0 && pool.rolls() && r.available(latest) == sizes[latest]
	for set := range latest {
		stalled = stalled && (sizes[set] == 0 || r.next(set).HoldsData)
	}
	for set, victims := range r.victims {
		due := victims[:len(victims)-len(r.kept(set))]
		if stalled && set != latest {
			due = victims
		}
		for _, m := range due {
			if m.HoldsData {
				names = append(names, m.Name)
			}
		}
	}
	slices.Sort(names)
	return names
}
