package rollout_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"slipway.dev/slipway/internal/drivers/rollout"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const histories = 3000

// host is a machine as it is. What decisions see of it lags behind.
type host struct {
	seen rollout.Machine
	up   bool
	// dead is a machine that will never be up.
	dead bool
}

type set struct {
	template, replicas int
	// sizedFor is the pool's replicas when the set was last sized.
	sizedFor int
	hosts    []*host
}

type poolWorld struct {
	random   *rand.Rand
	pool     rollout.Pool
	template int
	sets     []*set
	made     int
	// orders adds marks, volumes, OnDelete and holds to the history.
	orders bool
	// floor is the fewest machines that may be up and ceiling the most that may exist, given what people and faults have done.
	floor, ceiling int
	log            []string
	// disorder is the first departure from the order in which machines must go.
	disorder error
}

func (s *set) view() (machines []rollout.Machine) {
	for _, h := range s.hosts {
		machines = append(machines, h.seen)
	}
	return machines
}

func (w *poolWorld) deploymentController() {
	if !w.pool.Paused {
		current := &set{template: w.template}
		if i := slices.IndexFunc(w.sets, func(s *set) bool { return s.template == w.template }); i >= 0 {
			// After an undo, the set replaces those of its machines that were already on their way out.
			if current = w.sets[i]; i != len(w.sets)-1 {
				w.ceiling += len(current.hosts) - min(current.replicas, len(rollout.Active(current.view())))
			}
			w.sets = slices.Delete(w.sets, i, i+1)
		}
		w.sets = append(w.sets, current)
	}
	pool := w.pool
	for _, s := range w.sets {
		pool.Sets = append(pool.Sets, rollout.Set{Replicas: s.replicas, Machines: s.view()})
		pool.ScaledDown = pool.ScaledDown || s.replicas > 0 && s.sizedFor > pool.Replicas
	}
	sizes, _ := rollout.Sizes(pool)
	w.disorder = cmp.Or(w.disorder, checkOrder(pool, sizes))
	for i, size := range sizes {
		w.sets[i].replicas, w.sets[i].sizedFor = size, pool.Replicas
	}
}

func (w *poolWorld) setController(s *set) {
	victims := rollout.Victims(s.view(), w.pool.Strategy.DeletePolicy)
	for _, victim := range victims[:max(0, len(victims)-s.replicas)] {
		s.hosts[slices.IndexFunc(s.hosts, func(h *host) bool { return h.seen.Name == victim.Name })].seen.Deleting = !victim.HoldsData
	}
	for range s.replicas - len(victims) {
		w.made++
		s.hosts = append(s.hosts, &host{dead: s.template < 0, seen: rollout.Machine{Name: fmt.Sprint("m", w.made), Created: time.Unix(int64(w.made), 0)}})
	}
}

func (w *poolWorld) hostMoves(s *set, h *host) {
	if h.up = !h.dead; h.seen.Deleting {
		s.hosts = slices.DeleteFunc(s.hosts, func(other *host) bool { return other == h })
	}
}

func (h *host) report() {
	h.seen.Ready, h.seen.Available, h.seen.Joined = h.up, h.up, h.seen.Joined || h.up
}

func (w *poolWorld) count() (up, existing int) {
	for _, s := range w.sets {
		for _, h := range s.hosts {
			if existing++; h.up && !h.seen.Deleting {
				up++
			}
		}
	}
	return up, existing
}

func (w *poolWorld) bound() {
	surge, unavailable := rollout.Limits(w.pool.Strategy, w.pool.Replicas)
	// No decision can allow for a failure that it has not heard of.
	for _, s := range w.sets {
		for _, h := range s.hosts {
			if h.seen.Ready && !h.up {
				unavailable++
			}
		}
	}
	w.floor, w.ceiling = min(w.floor, w.pool.Replicas-unavailable), max(w.ceiling, w.pool.Replicas+surge)
}

func (w *poolWorld) step() string {
	s := w.sets[w.random.IntN(len(w.sets))]
	var h *host
	if len(s.hosts) > 0 {
		h = s.hosts[w.random.IntN(len(s.hosts))]
	}
	switch roll := w.random.IntN(200); {
	case roll < 2:
		// Machines that were already on their way out still count.
		_, existing := w.count()
		was := w.pool.Replicas
		w.pool.Replicas = w.random.IntN(8)
		w.bound()
		if w.pool.Replicas > was {
			w.ceiling += existing
		}
		return fmt.Sprint("scale to ", w.pool.Replicas)
	case roll < 7:
		// A negative template makes machines that never join.
		w.template = w.random.IntN(4) - 1
		return fmt.Sprint("edit to ", w.template)
	case roll < 9:
		w.pool.Paused = !w.pool.Paused
		return fmt.Sprint("paused ", w.pool.Paused)
	case roll < 11 && h != nil:
		h.up, h.dead = false, true
		w.floor--
		return "fail " + h.seen.Name
	case roll < 15 && h != nil && w.orders:
		h.seen.Marked = true
		return "mark " + h.seen.Name
	case roll < 19 && h != nil && w.orders:
		h.seen.HoldsData = !h.seen.HoldsData && h.seen.Joined
		return fmt.Sprint("volume on ", h.seen.Name, " ", h.seen.HoldsData)
	case roll < 21 && w.orders:
		w.pool.Strategy.Type = []v1.StrategyType{v1.StrategyRollingUpdate, v1.StrategyOnDelete}[w.random.IntN(2)]
		w.pool.Hold = []string{"", "", "a window"}[w.random.IntN(3)]
		return fmt.Sprint("strategy ", w.pool.Strategy.Type, ", hold ", w.pool.Hold)
	case roll < 60:
		w.deploymentController()
		return "deployment"
	case roll < 110 || h == nil:
		w.setController(s)
		return fmt.Sprint("set ", s.template)
	case roll < 160:
		w.hostMoves(s, h)
		return "move " + h.seen.Name
	}
	h.report()
	return "report " + h.seen.Name
}

// settle runs everything in turn, with the health check taking the dead away.
func (w *poolWorld) settle() {
	for range 60 {
		w.deploymentController()
		for _, s := range w.sets {
			w.setController(s)
			for _, h := range slices.Clone(s.hosts) {
				h.seen.Deleting = h.seen.Deleting || h.dead
				w.hostMoves(s, h)
				h.report()
			}
		}
	}
}

func newPoolWorld(seed uint64) *poolWorld {
	amounts := []intstr.IntOrString{intstr.FromInt32(0), intstr.FromInt32(1), intstr.FromInt32(2), intstr.FromString("25%"), intstr.FromString("100%")}
	r := rand.New(rand.NewPCG(seed, 1))
	w := &poolWorld{random: r, pool: rollout.Pool{Replicas: 1 + r.IntN(6), Strategy: v1.Strategy{
		MaxSurge: &amounts[r.IntN(5)], MaxUnavailable: &amounts[r.IntN(5)],
		DeletePolicy: []v1.DeletePolicy{v1.DeleteNewest, v1.DeleteOldest, v1.DeleteRandom}[r.IntN(3)],
	}}}
	w.settle()
	return w
}

func TestRandomHistoriesOfAPoolHoldSurgeAndAvailabilityAndConverge(t *testing.T) {
	for seed := range uint64(histories) {
		w := newPoolWorld(seed)
		w.floor = w.pool.Replicas
		w.bound()
		start := fmt.Sprintf("seed %d, %d replicas, surge %s, unavailable %s", seed, w.pool.Replicas, w.pool.Strategy.MaxSurge, w.pool.Strategy.MaxUnavailable)
		for range 300 {
			what := w.step()
			up, existing := w.count()
			w.log = append(w.log, fmt.Sprintf("%s: %d/%d", what, up, existing))
			if up < w.floor || existing > w.ceiling {
				t.Fatalf("%s: %d machines are up and %d exist; the bounds are %d and %d\n%q", start, up, existing, w.floor, w.ceiling, w.log)
			}
		}
		w.pool.Paused = false
		w.template = 9
		w.settle()
		if up, existing := w.count(); up != w.pool.Replicas || existing != up || len(w.sets[len(w.sets)-1].hosts) != up {
			t.Fatalf("%s: it ended with %d up of %d, for %d replicas\n%q", start, up, existing, w.pool.Replicas, w.log)
		}
	}
}

func machines(count int, like rollout.Machine) []rollout.Machine {
	all := slices.Repeat([]rollout.Machine{like}, count)
	for i := range all {
		all[i].Name = fmt.Sprint(like.Name, i)
	}
	return all
}

var well = rollout.Machine{Name: "well", Joined: true, Ready: true, Available: true}

func TestSizes(t *testing.T) {
	for name, c := range map[string]struct {
		pool rollout.Pool
		want []int
	}{
		"the surge comes first": {rollout.Pool{Replicas: 3, Sets: []rollout.Set{{Replicas: 3, Machines: machines(3, well)}, {}}}, []int{3, 1}},
		"new machines that do not join keep the old": {
			rollout.Pool{Replicas: 3,
				Sets: []rollout.Set{{Replicas: 3, Machines: machines(3, well)}, {Replicas: 1, Machines: machines(1, rollout.Machine{})}}}, []int{3, 1},
		},
		"nothing moves while the cluster is unseen": {
			rollout.Pool{Replicas: 2, Sets: []rollout.Set{{Replicas: 2, Machines: machines(2, rollout.Machine{Unseen: true})}, {}}}, []int{2, 0},
		},
		"paused scales and does not roll": {
			rollout.Pool{Replicas: 5, Paused: true, Sets: []rollout.Set{{Replicas: 3, Machines: machines(3, well)}, {}}}, []int{5, 0},
		},
		"OnDelete replaces what was deleted": {
			rollout.Pool{Replicas: 3, Strategy: v1.Strategy{Type: v1.StrategyOnDelete},
				Sets: []rollout.Set{{Replicas: 3, Machines: machines(2, well)}, {}}}, []int{2, 1},
		},
	} {
		if got, _ := rollout.Sizes(c.pool); !slices.Equal(got, c.want) {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}
