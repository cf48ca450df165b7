package controlplane

import (
	"context"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/quorum"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Failed reports whether a replacement would repair an etcd or control-plane machine. Its Node may well be Ready.
func Failed(ctx context.Context, c *model.Cluster, api model.API, space Space, n *model.Node) bool {
	if !n.Core() || n.Lost() || n.Maintenance || space.Defragmenting(n) {
		return false
	}
	r := c.State.Restore
	switch {
	case n.Status == nil:
		return r != nil && deadInRestore(ctx, c, api, n)
	case r != nil && r.Stage != model.RestoreStarting:
		// The restore is about to give it new data and start it again.
		return false
	}
	return failsAlone(n, c.Nodes.Where((*model.Node).Core), c.Now)
}

// failsAlone is true if etcd has a quorum, and the machine's agent reports a process as down that works on another machine.
// What is wrong on every machine, such as an etcd alarm, would be wrong on a replacement too.
func failsAlone(n *model.Node, core model.Nodes, now time.Time) bool {
	if n.Status.Held || !core.Some((*model.Node).EtcdUp) {
		return false
	}
	if n.Has(v1.RoleEtcd) && n.EtcdVoted && !n.EtcdUp() {
		return true
	}
	if core.Some(func(other *model.Node) bool { return other.Etcd != nil && len(other.Etcd.Alarms) > 0 }) {
		return false
	}
	isNew := !n.Joined() && (n.SentAt.IsZero() || now.Sub(n.SentAt) < model.JoinTimeout)
	return slices.ContainsFunc(n.Status.Processes, func(process agentapi.ProcessStatus) bool {
		if process.Healthy || isNew && process.Crashes == 0 {
			return false
		}
		return core.Some(func(other *model.Node) bool { return other.Process(process.Name).Healthy })
	})
}

// deadInRestore reports whether a restore may give up on a machine whose agent does not answer.
func deadInRestore(ctx context.Context, c *model.Cluster, api model.API, n *model.Node) bool {
	r := c.State.Restore
	// That copy may be the snapshot to restore, or the one of the data that the restore replaces.
	if r.Seeded || n.OnlyCopy != "" {
		return false
	}
	hasQuorum := c.Nodes.Some((*model.Node).EtcdUp)
	noAPIServer := !c.Nodes.Present(v1.RoleControlPlane).Some((*model.Node).Joined)
	if r.Stage == model.RestoreStopping || r.Stage == model.RestoreWiping || r.Stage == model.RestoreGathering && noAPIServer && hasQuorum {
		// No API server runs to say that its Node is down, and the restore is about to replace its data anyway.
		staying := c.Nodes.Where(func(other *model.Node) bool { return other.Core() && !other.Lost() && !other.Member.Leaving })
		answering := staying.Where(func(other *model.Node) bool { return other.Status != nil })
		return len(answering) >= quorum.Majority(len(staying))
	}
	if !hasQuorum {
		return false
	}
	registered, err := api.Node(ctx, n.Name)
	return err == nil && !model.NodeReady(registered)
}
