package native

import (
	"context"
	"errors"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// etcdUp is true if the machine's etcd member has just served a read, which takes a quorum.
func (n *node) etcdUp() bool { return n.etcd != nil && n.etcd.Healthy }

// failed reports whether a replacement would repair an etcd or control-plane machine. Its Node may well be Ready.
func (c *cluster) failed(ctx context.Context, n *node) bool {
	if !n.core() || n.lost() || n.Maintenance || c.defragmenting(n) {
		return false
	}
	if n.status != nil {
		// A restore is about to give it new data and start it again.
		if r := c.state.Restore; r != nil && r.Stage != starting {
			return false
		}
		return failsAlone(n, c.where((*node).core), c.now)
	}
	return c.state.Restore != nil && c.deadInRestore(ctx, n)
}

// failsAlone is true if etcd has a quorum, and the machine's agent reports a process as down that works on another machine.
// What is wrong on every machine, such as an etcd alarm, would be wrong on a replacement too.
func failsAlone(n *node, core []*node, now time.Time) bool {
	if n.status.Held || !slices.ContainsFunc(core, (*node).etcdUp) {
		return false
	}
	if n.has(v1.RoleEtcd) && n.EtcdVoted && !n.etcdUp() {
		return true
	}
	alarmed := func(other *node) bool { return other.etcd != nil && len(other.etcd.Alarms) > 0 }
	if slices.ContainsFunc(core, alarmed) {
		return false
	}
	isNew := !n.joined() && (n.SentAt.IsZero() || now.Sub(n.SentAt) < patience)
	return slices.ContainsFunc(n.status.Processes, func(process agentapi.ProcessStatus) bool {
		if process.Healthy || isNew && process.Crashes == 0 {
			return false
		}
		return slices.ContainsFunc(core, func(other *node) bool { return other.process(process.Name).Healthy })
	})
}

// deadInRestore reports whether a restore may give up on a machine whose agent does not answer.
func (c *cluster) deadInRestore(ctx context.Context, n *node) bool {
	r := c.state.Restore
	// That copy may be the snapshot to restore, or the one of the data that the restore replaces.
	if r.Seeded || n.OnlyCopy != "" {
		return false
	}
	runsAPIServer := func(other *node) bool { return other.has(v1.RoleControlPlane) && other.joined() && !other.lost() }
	lastAPIServerLeft := r.Stage == gathering && !c.some(runsAPIServer) && c.some((*node).etcdUp)
	if r.Stage == halting || r.Stage == wiping || lastAPIServerLeft {
		// No API server runs to say that its Node is down, and the restore is about to replace its data anyway.
		staying := c.where(func(other *node) bool { return other.core() && !other.lost() && !other.member.Leaving })
		answering := slices.DeleteFunc(slices.Clone(staying), func(other *node) bool { return other.status == nil })
		return len(answering) >= quorum.Majority(len(staying))
	}
	client, err := c.workload()
	if err != nil || !c.some((*node).etcdUp) {
		return false
	}
	registered, err := client.Node(ctx, n.Name)
	return err == nil && (registered == nil || !workload.Ready(registered))
}

// noteWhatIsDown records the processes that are down on a node which is about to be restarted.
// It reports whether there are new ones.
func (n *node) noteWhatIsDown() (more bool) {
	if n.Shape == restarting || n.status.NodeConfigHash == n.plan.Hash() {
		return false
	}
	var down []string
	for _, process := range n.status.Processes {
		if !process.Healthy {
			down = append(down, process.Name)
			more = more || !slices.Contains(n.DownBeforeRestart, process.Name)
		}
	}
	n.DownBeforeRestart = down
	return more
}

// harmedByPlan is true if the node's new plan has taken it down. Otherwise its failure is the machine's own, and not the spec's.
func (n *node) harmedByPlan() bool {
	if _, harmed := errors.AsType[harm](n.outcome.Err); !harmed {
		return false
	}
	// etcd depends on no other process, and the rest of the control plane depends on it.
	etcdDown := n.has(v1.RoleEtcd) && n.process(nodeconfig.Etcd).Problem != "" && !n.process(nodeconfig.Etcd).Healthy
	etcdUntouched := n.plan.Definitions()[nodeconfig.Etcd] == n.Definitions[nodeconfig.Etcd]
	if etcdDown && (etcdUntouched || slices.Contains(n.DownBeforeRestart, nodeconfig.Etcd)) {
		return false
	}
	blamed, named := errors.AsType[*drivers.ProcessError](n.outcome.Err)
	return !named || !slices.Contains(n.DownBeforeRestart, blamed.Process)
}
