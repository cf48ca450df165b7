package machine

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// drainEvery is the pause between two rounds of evictions.
const drainEvery = time.Second

// drainer drains Nodes from a queue of its own. Each round of evictions returns without waiting for pods to terminate.
type drainer struct {
	*controller
	queue *lifecycle.Queue
	// rounds maps namespace/name to the last round.
	rounds sync.Map
}

type round struct {
	uid types.UID
	// obstacle is empty once the Node is drained.
	obstacle string
}

func newDrainer(c *controller) *drainer {
	d := &drainer{controller: c}
	d.queue = c.NewQueue("drain", d.drain)
	return d
}

// progress starts draining a Machine's Node unless that is under way, and returns what blocks the drain.
func (d *drainer) progress(m *v1.Machine) (obstacle string, drained bool) {
	if last, ok := d.rounds.Load(m.Namespace + "/" + m.Name); ok && last.(round).uid == m.UID {
		return last.(round).obstacle, last.(round).obstacle == ""
	}
	d.queue.Enqueue(m.Namespace, m.Name)
	return "waiting for its Node to be drained", false
}

func (d *drainer) forget(namespace, name string) { d.rounds.Delete(namespace + "/" + name) }

func (d *drainer) drain(ctx context.Context, namespace, name string) (result lifecycle.Result, _ error) {
	m, ok := d.Machines.Get(namespace, name)
	if !ok {
		return result, nil
	}
	cluster, ok := d.Clusters.Get(namespace, m.Spec.ClusterName)
	if !ok || m.DeletionTimestamp == nil || conditions.True(m.Status.Conditions, v1.ConditionDrained) ||
		policy.Paused(cluster, m) || cluster.DeletionTimestamp != nil {
		d.forget(namespace, name)
		return result, nil
	}
	var obstacles []workload.Obstacle
	client, err := d.workload(ctx, cluster)
	if err == nil {
		obstacles, err = client.Drain(ctx, name)
	}
	now := round{uid: m.UID}
	if len(obstacles) > 0 {
		now.obstacle = "waiting for " + workload.Describe(obstacles)
	}
	if err != nil {
		now.obstacle = "waiting to drain its Node: " + err.Error()
	}
	if last, _ := d.rounds.Swap(namespace+"/"+name, now); last != now {
		d.Machines.Enqueue(namespace, name)
	}
	if now.obstacle != "" {
		// A PodDisruptionBudget that has blocked the drain for minutes is unlikely to allow it soon, so poll less often.
		result.After = min(max(drainEvery, time.Since(m.DeletionTimestamp.Time)/60), 20*drainEvery)
	}
	return result, nil
}
