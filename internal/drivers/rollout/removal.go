package rollout

import v1 "slipway.dev/slipway/pkg/apis/v1"

// Removal is what decisions know of a pool that is scaled to zero in steps, before it is deleted.
type Removal struct {
	Replicas int
	Strategy v1.Strategy
	Machines []Machine
	// Begun is true after the first step. Before it, machines beyond Replicas are a rollout's surge.
	Begun bool
}

// NextSize returns the size that the pool should have now. At most maxUnavailable machines, or else one, are drained at a time.
func (r Removal) NextSize() int {
	victims := Victims(r.Machines, r.Strategy.DeletePolicy)
	if count(victims, func(m Machine) bool { return m.Unseen }) > 0 {
		return r.Replicas
	}
	size := min(r.Replicas, len(victims))
	leaving := len(r.Machines) - len(victims)
	if r.Begun {
		leaving += len(victims) - size
	}
	_, unavailable := Limits(r.Strategy, r.Replicas)
	left := room(unavailable, leaving)
	for _, victim := range victims[len(victims)-size:] {
		// A machine that never joined runs no pods.
		if victim.Joined && left <= 0 {
			break
		}
		if victim.Joined {
			left--
		}
		size--
	}
	return size
}
