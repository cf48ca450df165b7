package rollout_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"slipway.dev/slipway/internal/drivers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// mustPrecede restates the order that docs/pools.md promises.
func mustPrecede(a, b rollout.Machine, policy v1.DeletePolicy) bool {
	switch {
	case a.Marked != b.Marked:
		return a.Marked
	case a.HoldsData != b.HoldsData:
		return b.HoldsData
	case a.Ready != b.Ready:
		return b.Ready
	case a.Joined != b.Joined:
		return false
	case policy == v1.DeleteOldest:
		return a.Created.Before(b.Created)
	}
	return policy == v1.DeleteNewest && a.Created.After(b.Created)
}

// checkOrder looks at the machines that new sizes make the sets delete. When a pool shrinks, none that
// stays may precede one of them, in any set. When it rolls, that holds among the outdated machines.
func checkOrder(pool rollout.Pool, sizes []int) error {
	before, after, inUse := 0, 0, 0
	for i, set := range pool.Sets {
		before, after = before+set.Replicas, after+sizes[i]
		inUse += min(set.Replicas, 1)
	}
	shrinks := before > pool.Replicas && (pool.ScaledDown || inUse == 1)
	if shrinks && after != pool.Replicas {
		return fmt.Errorf("the pool was scaled down to %d and its sets have %v", pool.Replicas, sizes)
	}
	rolls := !shrinks && !pool.Paused && pool.Hold == "" && pool.Strategy.Type != v1.StrategyOnDelete
	var going, staying []rollout.Machine
	for i, set := range pool.Sets {
		victims := rollout.Victims(set.Machines, pool.Strategy.DeletePolicy)
		was, now := max(0, len(victims)-set.Replicas), max(0, len(victims)-sizes[i])
		if rolls && i == len(sizes)-1 {
			continue
		}
		going = append(going, victims[min(was, now):now]...)
		// Only the next of a set can be chosen, and none while it has machines yet to create.
		if sizes[i] > 0 && len(victims) >= max(sizes[i], set.Replicas) {
			staying = append(staying, victims[now])
		}
	}
	for _, gone := range going {
		if rolls && gone.HoldsData {
			return fmt.Errorf("the rollout takes %s, which holds data", gone.Name)
		}
		for _, kept := range staying {
			// A rollout may take a machine that is down while it cannot spare, or must hold, a marked one.
			blocked := rolls && kept.Marked && (kept.HoldsData || kept.Available && !gone.Available)
			if !blocked && mustPrecede(kept, gone, pool.Strategy.DeletePolicy) {
				return fmt.Errorf("%+v goes before %+v", gone, kept)
			}
		}
	}
	return nil
}

func TestRandomHistoriesOfAPoolDeleteMachinesInThePromisedOrder(t *testing.T) {
	for seed := range uint64(histories) {
		w := newPoolWorld(seed)
		w.orders = true
		for range 300 {
			if w.log = append(w.log, w.step()); w.disorder != nil {
				t.Fatalf("seed %d: %v\n%q", seed, w.disorder, w.log)
			}
		}
		w.pool.Paused, w.pool.Hold, w.pool.Strategy.Type, w.template = false, "", v1.StrategyRollingUpdate, 9
		for _, s := range w.sets {
			for _, h := range s.hosts {
				h.seen.HoldsData = false
			}
		}
		w.settle()
		if up, existing := w.count(); up != w.pool.Replicas || existing != up {
			t.Fatalf("seed %d: with its volumes released it ended with %d up of %d, for %d replicas\n%q", seed, up, existing, w.pool.Replicas, w.log)
		}
	}
}

func TestAPoolIsRemovedWithinItsLimits(t *testing.T) {
	draining := rollout.Machine{Name: "draining", Joined: true, Deleting: true}
	for name, c := range map[string]struct {
		removal rollout.Removal
		want    int
	}{
		"one at a time by default": {rollout.Removal{Replicas: 4, Machines: machines(4, well)}, 3},
		"as many as maxUnavailable": {
			rollout.Removal{Replicas: 4, Machines: machines(4, well), Strategy: v1.Strategy{MaxUnavailable: new(intstr.FromInt32(2))}}, 2,
		},
		"not before the last has begun":  {rollout.Removal{Replicas: 3, Machines: machines(4, well), Begun: true}, 3},
		"not before the last is gone":    {rollout.Removal{Replicas: 3, Machines: append(machines(3, well), draining), Begun: true}, 3},
		"a rollout's surge is no excuse": {rollout.Removal{Replicas: 3, Machines: machines(4, well)}, 2},
		"unjoined machines go at once":   {rollout.Removal{Replicas: 4, Machines: slices.Concat(machines(2, well), machines(2, rollout.Machine{}))}, 1},
		"none while it is unseen":        {rollout.Removal{Replicas: 2, Machines: machines(2, rollout.Machine{Unseen: true})}, 2},
	} {
		if got := c.removal.NextSize(); got != c.want {
			t.Errorf("%s: %d, want %d", name, got, c.want)
		}
	}
}

func TestRemediationLeavesWhatIsStoppedOrHoldsData(t *testing.T) {
	now := time.Now()
	for name, m := range map[string]rollout.Machine{
		"stopped": {Stopped: true}, "just started": {Started: now}, "holding data": {HoldsData: true},
	} {
		m.Name, m.Joined, m.Since = name, true, now.Add(-time.Hour)
		down := rollout.Machine{Name: "down", Joined: true, Since: m.Since}
		verdict := rollout.Judge(rollout.Health{Now: now, Machines: append(machines(3, well), m, down)})
		if len(verdict.Replace) != 1 || verdict.Replace[0].Name != down.Name || slices.Contains(verdict.HoldingData, name) != m.HoldsData {
			t.Errorf("beside one that is %s: %+v", name, verdict)
		}
	}
}
