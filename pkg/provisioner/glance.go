package provisioner

import (
	"context"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// calm is what a pass leaves of a cluster that is Ready. Every other input of a pass is watched,
// so until the engine sees something else, another would come to the same.
type calm struct {
	engine  drivers.Engine
	request drivers.Request
	seen    drivers.Observation
	// until is when something other than a look is due.
	until time.Time
}

// settle keeps the pass's calm, if it has ended in that.
func (s *pass) settle(err error) {
	s.memo.calm = nil
	if c := s.calm; c != nil && err == nil && s.cluster.Status.Phase == v1.ClusterReady && s.after > 0 {
		c.until, s.memo.calm = s.now.Add(s.after), c
	}
	if s.state != nil {
		s.memo.stateVersion = s.state.ResourceVersion()
	}
	if s.observation != nil {
		s.again(observeEvery)
	}
}

// glance asks the engine alone, which spares an idle cluster the reading of its state and the resolving of its spec.
func (p *Provisioner) glance(ctx context.Context, cluster *v1.Cluster) time.Duration {
	memo, now := p.memo(cluster), p.clock.Now()
	c := memo.calm
	if c == nil || !now.Before(c.until) || memo.stateMoved() {
		return 0
	}
	if seen, err := c.engine.Observe(ctx, c.request); err != nil || !reflect.DeepEqual(seen, c.seen) {
		return 0
	}
	memo.seenAt = now
	return min(observeEvery, c.until.Sub(now))
}

// watchState notes the versions of the state Secrets, so that a glance finds one that a person has changed or deleted.
func (p *Provisioner) watchState() {
	p.runtime.Secrets.WatchState(func(namespace, cluster, version string) {
		if found, ok := p.memos.Load(namespace + "/" + cluster); ok {
			found.(*memo).watchedVersion.Store(&version)
		}
	})
}

func (m *memo) stateMoved() bool {
	watched := m.watchedVersion.Load()
	return watched != nil && *watched != m.stateVersion
}

// unbegun is true of a Cluster that no server has looked at.
func unbegun(cluster *v1.Cluster) bool { return !slices.Contains(cluster.Finalizers, v1.Finalizer) }

// onlyProgress is true if a cluster that is being made has changed in nothing that another controller acts on.
func onlyProgress(before, after *v1.Cluster) bool {
	making := func(c *v1.Cluster) bool {
		return c.Status.Phase == "" || c.Status.Phase == v1.ClusterPending || c.Status.Phase == v1.ClusterProvisioning
	}
	acted := func(c *v1.Cluster) v1.ClusterStatus {
		s := c.Status
		members := slices.DeleteFunc(slices.Clone(s.Members), func(m v1.MemberStatus) bool { return m.NextRetry == nil && m.Etcd == "" && !m.Joined })
		return v1.ClusterStatus{APIEndpoint: s.APIEndpoint, Infrastructure: s.Infrastructure, Operation: s.Operation, Members: members}
	}
	provisioned := func(c *v1.Cluster) bool { return conditions.True(c.Status.Conditions, v1.ConditionProvisioned) }
	attention := func(c *v1.Cluster) bool { return conditions.True(c.Status.Conditions, v1.ConditionNeedsAttention) }
	if attention(before) != attention(after) {
		return false
	}
	return making(before) && making(after) && after.Generation == 1 && provisioned(before) == provisioned(after) && equality.Semantic.DeepEqual(acted(before), acted(after))
}
