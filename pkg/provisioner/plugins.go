package provisioner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// staleAfter is how long the last observation stands while the driver puts off the next.
const staleAfter = 2 * time.Minute

// awaitedDriver says which of the spec's drivers has not described itself yet, and why.
func (s *pass) awaitedDriver() string {
	names := []string{s.cluster.Spec.Engine.Driver}
	for _, machine := range s.cluster.Spec.Machines() {
		names = append(names, machine.Driver)
	}
	for _, name := range names {
		if cause, awaited := s.drivers.Awaited(name); awaited {
			return fmt.Sprintf("%s is not ready: %s", name, cause)
		}
	}
	return ""
}

func (s *pass) engineRunsPools() bool { return s.engine != nil && s.engine.Info().PoolSchema != nil }

func (s *pass) enginePools() (pools []drivers.Pool) {
	if !s.engineRunsPools() {
		return nil
	}
	for _, pool := range s.cluster.Spec.DeepCopy().Pools {
		pools = append(pools, drivers.Pool{
			Name: pool.Name, Replicas: *pool.Replicas, Autoscale: pool.Autoscale, Labels: pool.Labels, Taints: pool.Taints, Config: driverargs.Config(pool.Machine.Config),
		})
	}
	return slices.SortedFunc(slices.Values(pools), func(a, b drivers.Pool) int { return cmp.Compare(a.Name, b.Name) })
}

// bridge keeps a rate limit, or a plugin's restart, from showing as an unhealthy cluster.
func (s *pass) bridge(seen drivers.Observation, err error) (drivers.Observation, error) {
	memo := s.memo
	later, putOff := errors.AsType[*drivers.RetryAfterError](err)
	if !putOff {
		// Of the lists, only what has just been seen is acted on.
		memo.seen, memo.seenAt = seen, s.now
		if memo.seen.Snapshots, memo.seen.AllSnapshots = nil, false; err != nil {
			memo.seenAt = time.Time{}
		}
		return seen, err
	}
	s.again(later.After)
	if memo.seenAt.IsZero() && conditions.True(s.cluster.Status.Conditions, v1.ConditionReady) {
		// The status of the server before this one is as good as a last look.
		memo.seen, memo.seenAt = drivers.Observation{}, s.now
		if nodes := s.cluster.Status.Nodes; nodes != nil {
			memo.seen.ReadyNodes, memo.seen.TotalNodes = int(nodes.Ready), int(nodes.Total)
		}
	}
	if s.now.Sub(memo.seenAt) < staleAfter {
		return memo.seen, nil
	}
	return seen, err
}

// maintainBy has maintenance come no later than the engine asks.
func (s *pass) maintainBy(after time.Duration) {
	if after > 0 {
		s.memo.maintainBy = s.now.Add(after)
	}
}

func (s *pass) hastenMaintenance() {
	if by := s.memo.maintainBy; !by.IsZero() && by.Before(s.memo.nextMaintain) {
		s.memo.nextMaintain = by
	}
	s.memo.maintainBy = time.Time{}
}
