package observe

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/native/workers"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// listedMachineWaits bounds the size of an observation, whatever that of the cluster.
const listedMachineWaits = 20

// machineWaits explains what is wrong with etcd and with the machines that stay, the root cause first. snapshot is the newest, if any is known.
func (o Observer) machineWaits(ctx context.Context, api apiView, snapshot string) (waits []v1.Wait) {
	c := o.Cluster
	if r := c.State.Restore; r != nil && r.Stage != model.RestoreGathering {
		// The restore has stopped them, and says itself what it waits for.
		return nil
	}
	network := c.Request.Config.Network
	pods := workers.PodRangeOf(network, api.nodes)
	quorum := api.err == nil || c.Nodes.Some((*model.Node).EtcdUp)
	voters := c.Nodes.Where(func(n *model.Node) bool { return n.EtcdVoted })
	restarts := c.Nodes.WithRole(v1.RoleEtcd).Some(func(n *model.Node) bool { return n.Shape == model.Restarting })
	if !quorum && len(voters) > 0 && !restarts && c.State.Restore == nil {
		waits = append(waits, noQuorum(c, voters, snapshot))
	}
	for _, n := range c.Nodes.Where(func(n *model.Node) bool { return n.Joined() && !n.Gone && !n.Member.Leaving }) {
		if len(waits) >= listedMachineWaits {
			break
		}
		lastMember := n.EtcdVoted && len(voters) == 1
		registered := api.nodes[n.Name]
		wait, found := hostFault(ctx, n, quorum && !lastMember)
		switch {
		case found && !o.Space.Defragmenting(n):
			waits = append(waits, wait)
		case api.err == nil && !model.NodeReady(registered) && !workers.AwaitsNetworkPlugin(network, registered) && !n.Maintenance:
			waits = append(waits, workers.Fault(n, registered, pods))
		}
	}
	return waits
}

func noQuorum(c *model.Cluster, voters model.Nodes, snapshot string) v1.Wait {
	wait := v1.Wait{Reason: "EtcdNoQuorum", Message: "etcd has no quorum"}
	var down []string
	for _, n := range voters {
		if n.Etcd == nil {
			down = append(down, n.Name)
		}
	}
	if len(down) > 0 {
		wait.Message += fmt.Sprintf(": %d of its %d members are down (%s)", len(down), len(voters), strings.Join(down, ", "))
	}
	if running := len(voters) - len(down); running > len(voters)/2 {
		wait.Remedy = "Most members are running, so check that they can reach each other on port 2380."
		return wait
	}
	wait.NeedsAttention = true
	switch {
	case voters.Some(func(n *model.Node) bool { return n.Status == nil && !n.Gone && !n.Member.Leaving }):
		wait.Remedy = "Start the machines that are down. " +
			"If they are lost, delete their Machines and restore a snapshot, which loses the writes since it was taken."
	case snapshot == "":
		wait.Remedy = "Repair the members that are down, or restore a snapshot from a bucket; no machine that answers has one."
	default:
		wait.Remedy = "Repair the members that are down, or restore the newest snapshot, which loses the writes since it was taken."
		wait.Command = c.Command("snapshot", "restore", c.Request.Cluster.Name, snapshot)
	}
	return wait
}

func newestSnapshot(snapshots map[string]v1.EtcdSnapshotStatus) (newest string) {
	var taken time.Time
	for name, status := range snapshots {
		if status.TakenAt == nil {
			continue
		}
		if status.TakenAt.After(taken) || status.TakenAt.Time.Equal(taken) && name > newest {
			newest, taken = name, status.TakenAt.Time
		}
	}
	return newest
}

// hostFault explains what model.Problem finds, but for a lost quorum and etcd's alarms, which are not one machine's.
func hostFault(ctx context.Context, n *model.Node, quorum bool) (wait v1.Wait, found bool) {
	const awaitRemediation = "Wait for remediation, unless the machine's healthCheck switches that off"
	switch {
	case n.Lost():
		return model.MachineFault(n, quorum, "InstanceGone", "the instance of machine "+n.Name+" is gone", awaitRemediation), true
	case !n.Core():
		return wait, false
	case n.Status == nil:
		return model.AgentUnreachable(n, quorum), true
	case n.Status.Error != "":
		message := fmt.Sprintf("machine %s cannot apply its node config: %s", n.Name, n.Status.Error)
		return model.MachineFault(n, quorum, "NodeConfigFailed", message, "Fix that on the host, where the agent keeps trying"), true
	case n.EtcdVoted && !n.Status.HasEtcdData:
		return model.MachineFault(n, quorum, "EtcdDataLost", "the etcd data of machine "+n.Name+" is gone", awaitRemediation), true
	}
	process, down := worstProcess(n.Status.Processes)
	logs := "Read `" + remedy.Command(n.Member.Namespace, "logs", n.Name, process.Name) + "` and fix the host or the spec"
	switch {
	case !down:
		return wait, false
	case process.Crashes > 0:
		message := fmt.Sprintf("%s on machine %s is crash-looping: %s", process.Name, n.Name, agents.ExitCause(ctx, n, process))
		return model.MachineFault(n, quorum, model.ReasonCrashLooping, message, logs), true
	case n.Shape == model.Restarting, !quorum:
		// A process that is starting, or that waits for etcd, is no cause.
		return wait, false
	}
	message := fmt.Sprintf("%s on machine %s is not healthy: %s", process.Name, n.Name, process.Problem)
	return model.MachineFault(n, quorum, "ProcessUnhealthy", message, logs), true
}

// worstProcess prefers one that exits, since one that runs and is unhealthy may only depend on that.
// A node config lists processes before those that depend on them.
func worstProcess(processes []agentapi.ProcessStatus) (worst agentapi.ProcessStatus, found bool) {
	down := slices.DeleteFunc(slices.Clone(processes), func(p agentapi.ProcessStatus) bool { return p.Healthy || p.Problem == "" })
	if len(down) == 0 {
		return worst, false
	}
	// These two exit when they lose the API server.
	exits := func(p agentapi.ProcessStatus) bool {
		return p.Crashes > 0 && p.Name != nodeconfig.ControllerManager && p.Name != nodeconfig.Scheduler
	}
	return down[max(0, slices.IndexFunc(down, exits))], true
}
