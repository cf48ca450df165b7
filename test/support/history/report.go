package history

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Report describes what has happened, and the cluster's current state.
func (r *Run) Report(ctx context.Context) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := slices.Concat([]string{r.history.String()}, shorten(r.journal), r.describeResources(ctx))
	r.view(func(c *simulation.Cluster) {
		lines = append(lines, fmt.Sprintf("etcd: quorum %t, leader %d", c.Quorum(), c.Etcd.Leader))
		for _, member := range c.Etcd.Members {
			lines = append(lines, fmt.Sprintf("member %d: %s %s, learner %t", member.ID, member.Name, member.PeerURL, member.Learner))
		}
		for _, m := range sortedMachines(c) {
			lines = append(lines, fmt.Sprintf("instance %s: member %d %s, host down %t, has a Node %t", m.Ref.Name,
				m.EtcdMember, m.EtcdFault, m.Stopped, c.Nodes[m.Ref.Name] != nil))
		}
	})
	return strings.Join(lines, "\n")
}

// shorten omits the middle of a journal that a loop has filled.
func shorten(journal []string) []string {
	const head, tail = 250, 30
	if len(journal) <= head+tail {
		return journal
	}
	return slices.Concat(journal[:head], []string{"..."}, journal[len(journal)-tail:])
}

func (r *Run) describeResources(ctx context.Context) (lines []string) {
	ready := func(all []metav1.Condition) string { return conditions.Get(all, v1.ConditionReady).Message }
	if cluster, err := r.cluster.get(ctx); err == nil {
		lines = append(lines, fmt.Sprintf("cluster: %s: %s", cluster.Status.Phase, cluster.Status.Message))
	}
	if planes, err := r.cluster.API.ControlPlanes(r.cluster.Namespace).List(ctx, metav1.ListOptions{}); err == nil {
		for _, plane := range planes.Items {
			lines = append(lines, fmt.Sprintf("controlplane %s: %s", plane.Name, ready(plane.Status.Conditions)))
		}
	}
	if pools, err := r.cluster.API.MachineDeployments(r.cluster.Namespace).List(ctx, metav1.ListOptions{}); err == nil {
		for _, pool := range pools.Items {
			lines = append(lines, fmt.Sprintf("pool %s: %s", pool.Name, ready(pool.Status.Conditions)))
		}
	}
	if operations, err := r.cluster.operations(ctx); err == nil {
		for _, o := range operations {
			lines = append(lines, fmt.Sprintf("operation %s: %s: %s", o.Name, o.Status.Phase, o.Status.Message))
		}
	}
	if machines, err := r.cluster.machines(ctx); err == nil {
		for _, m := range machines {
			lines = append(lines, fmt.Sprintf("machine %s: %s: %s", m.Name, m.Status.Phase, ready(m.Status.Conditions)))
		}
	}
	return lines
}
