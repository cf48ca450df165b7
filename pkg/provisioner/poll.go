package provisioner

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/engine"
	"slipway.dev/slipway/pkg/provisioner/scope"
)

// pollEvery is how often the engine observes a cluster in which nothing changes.
const pollEvery = 30 * time.Second

// idleCluster lets a Ready cluster get a health poll in place of a reconcile. Every other input of a
// reconcile is watched, so another one would come to the same result until the engine sees something new.
type idleCluster struct {
	// poll is nil unless the last reconcile has left the cluster Ready.
	poll *engine.Poll
	// until is when a reconcile is due anyway.
	until time.Time
	// stateVersion is that of the state Secret as the last reconcile left it, and watchedVersion the last that its watch has brought.
	stateVersion   string
	watchedVersion atomic.Pointer[string]
}

// record notes how a reconcile has ended.
func (c *idleCluster) record(s *scope.Scope, poll *engine.Poll, requeueAfter time.Duration, err error) {
	c.poll = nil
	if err == nil && s.Cluster.Status.Phase == v1.ClusterReady && requeueAfter > 0 {
		c.poll = poll
		c.until = s.Now.Add(requeueAfter)
	}
	if s.State != nil {
		c.stateVersion = s.State.ResourceVersion()
	}
}

func (c *idleCluster) needsReconcile(now time.Time) bool {
	watched := c.watchedVersion.Load()
	stateChanged := watched != nil && *watched != c.stateVersion
	return c.poll == nil || !now.Before(c.until) || stateChanged
}

// pollHealth asks only the engine, which spares an idle cluster the reading of its state and the resolving of its spec.
// It returns when to poll again, or 0 if a reconcile is needed.
func (p *Provisioner) pollHealth(ctx context.Context, cluster *v1.Cluster) time.Duration {
	memory, now := p.memoryOf(cluster), p.options.Clock.Now()
	if memory.idle.needsReconcile(now) || !memory.idle.poll.Unchanged(ctx, &memory.engine, now) {
		return 0
	}
	return min(pollEvery, memory.idle.until.Sub(now))
}

// watchState notes the versions of the state Secrets, so that a health poll notices one that a person has changed or deleted.
func (p *Provisioner) watchState() {
	p.options.Runtime.Secrets.WatchState(func(namespace, cluster, version string) {
		if found, ok := p.memories.Load(namespace + "/" + cluster); ok {
			found.(*memory).idle.watchedVersion.Store(&version)
		}
	})
}

// isNew is true of a Cluster that no server has reconciled.
func isNew(cluster *v1.Cluster) bool { return !slices.Contains(cluster.Finalizers, v1.Finalizer) }

// onlyProgress is true if the status of a cluster that is being created has changed in nothing that another controller acts on.
func onlyProgress(before, after *v1.Cluster) bool {
	creating := func(c *v1.Cluster) bool {
		return c.Status.Phase == "" || c.Status.Phase == v1.ClusterPending || c.Status.Phase == v1.ClusterProvisioning
	}
	flipped := func(kind string) bool {
		return conditions.True(before.Status.Conditions, kind) != conditions.True(after.Status.Conditions, kind)
	}
	actedOn := func(s v1.ClusterStatus) v1.ClusterStatus {
		members := slices.DeleteFunc(slices.Clone(s.Members), func(m v1.MemberStatus) bool { return m.NextRetry == nil && m.Etcd == "" && !m.Joined })
		return v1.ClusterStatus{APIEndpoint: s.APIEndpoint, Infrastructure: s.Infrastructure, Operation: s.Operation, Members: members}
	}
	if !creating(before) || !creating(after) || after.Generation != 1 || flipped(v1.ConditionProvisioned) || flipped(v1.ConditionNeedsAttention) {
		return false
	}
	return equality.Semantic.DeepEqual(actedOn(before.Status), actedOn(after.Status))
}
