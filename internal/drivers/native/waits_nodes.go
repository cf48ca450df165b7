package native

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/text/logcause"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// The reasons of the waits that are about one machine.
const (
	reasonInstanceGone      = "InstanceGone"
	reasonAgentUnreachable  = "AgentUnreachable"
	reasonNodeConfigFailed  = "NodeConfigFailed"
	reasonCrashLooping      = "ProcessCrashLooping"
	reasonProcessUnhealthy  = "ProcessUnhealthy"
	reasonEtcdDataLost      = "EtcdDataLost"
	reasonNodeMissing       = "NodeMissing"
	reasonNodeNotReady      = "NodeNotReady"
	reasonPodRangeExhausted = "PodRangeExhausted"
	reasonMaintenance       = "NodeInMaintenance"
)

const awaitRemediation = "Wait for remediation, unless the machine's healthCheck switches that off"

// machineWait is for a fault that goes with its machine. Without a quorum no etcd or control-plane machine can be replaced.
func (a advisor) machineWait(n *node, quorum bool, reason, message, advice string) v1.Wait {
	wait := v1.Wait{Reason: reason, Message: message, Machine: n.Name, Remedy: advice + ", or delete the Machine to have it replaced.", Command: a.deleteMachine(n.Name)}
	if n.core() && !quorum {
		wait.Remedy, wait.Command = "Repair the machine or restore a snapshot. It cannot be replaced, because etcd has no quorum without it.", ""
	}
	return wait
}

func (a advisor) agentUnreachable(n *node, quorum bool) v1.Wait {
	message := "machine " + n.Name + " does not answer"
	if n.outcome.Err != nil {
		message += ": " + n.outcome.Err.Error()
	}
	return a.machineWait(n, quorum, reasonAgentUnreachable, message, "Start the machine or restore the network to it")
}

// hostFault explains what n.problem finds, but for a lost quorum and etcd's alarms, which are not one machine's.
func (a advisor) hostFault(ctx context.Context, n *node, quorum bool) (wait v1.Wait, found bool) {
	switch {
	case n.lost():
		return a.machineWait(n, quorum, reasonInstanceGone, "the instance of machine "+n.Name+" is gone", awaitRemediation), true
	case !n.core():
		return wait, false
	case n.status == nil:
		return a.agentUnreachable(n, quorum), true
	case n.status.Error != "":
		message := fmt.Sprintf("machine %s cannot apply its node config: %s", n.Name, n.status.Error)
		return a.machineWait(n, quorum, reasonNodeConfigFailed, message, "Fix that on the host, where the agent keeps trying"), true
	case n.EtcdVoted && !n.status.HasEtcdData:
		return a.machineWait(n, quorum, reasonEtcdDataLost, "the etcd data of machine "+n.Name+" is gone", awaitRemediation), true
	}
	process, down := worstProcess(n.status.Processes)
	logs := "Read `" + a.command("logs", n.Name, process.Name) + "` and fix the host or the spec"
	switch {
	case !down:
		return wait, false
	case process.Crashes > 0:
		message := fmt.Sprintf("%s on machine %s is crash-looping: %s", process.Name, n.Name, n.exitCause(ctx, process))
		return a.machineWait(n, quorum, reasonCrashLooping, message, logs), true
	case n.Shape == restarting, !quorum:
		// A process that is starting, or that waits for etcd, is no cause.
		return wait, false
	}
	message := fmt.Sprintf("%s on machine %s is not healthy: %s", process.Name, n.Name, process.Problem)
	return a.machineWait(n, quorum, reasonProcessUnhealthy, message, logs), true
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

// exitCause prefers the agent's report, which is about the last exit alone. The agents that report no host name
// are also those that may cut a cause off, or give a stack trace for it.
func (n *node) exitCause(ctx context.Context, process agentapi.ProcessStatus) string {
	if n.status.Hostname != "" && process.Problem != "" {
		return process.Problem
	}
	return cmp.Or(logcause.Cause(n.log(ctx, process.Name)), process.Problem)
}

// log returns the end of a process's log, or "" if the agent does not give it.
func (n *node) log(ctx context.Context, process string) string {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	log, _ := n.agent.Logs(ctx, process, logcause.SearchedLines)
	return log
}

// nodeFault explains a Node that is missing or not Ready.
func (a advisor) nodeFault(n *node, registered *corev1.Node, pods podRange) v1.Wait {
	if registered == nil {
		return v1.Wait{
			Reason:  reasonNodeMissing,
			Message: "the Node of machine " + n.Name + " was deleted",
			Machine: n.Name,
			Remedy:  "Slipway restarts its kubelet, which registers the Node again.",
		}
	}
	ready := workload.ReadyCondition(registered)
	var wait v1.Wait
	if registered.Spec.PodCIDR == "" && pods.exhausted() {
		wait = v1.Wait{
			Reason:         reasonPodRangeExhausted,
			Message:        fmt.Sprintf("the Node %s has no pod addresses: the pod range %s has room for %d nodes of /%d, and all are taken", n.Name, pods.cidr, pods.capacity(), pods.nodeBits),
			Machine:        n.Name,
			NeedsAttention: true,
			Remedy:         "Lower the replicas, or set maxSurge to 0 in a rollout, so that the nodes fit. The pod range cannot change, so more nodes need a new cluster.",
		}
	} else {
		message := fmt.Sprintf("the Node %s is not Ready: %s", n.Name, cmp.Or(ready.Message, "its kubelet does not report"))
		advice := "Check that the machine runs and read `" + a.command("logs", n.Name, nodeconfig.Kubelet) + "`"
		wait = a.machineWait(n, true, reasonNodeNotReady, message, advice)
	}
	wait.Since = since(ready.LastTransitionTime.Time)
	return wait
}

func (a advisor) maintenance(n *node) v1.Wait {
	wait := v1.Wait{
		Reason:         reasonMaintenance,
		Message:        "machine " + n.Name + " is in maintenance",
		Machine:        n.Name,
		Since:          since(n.DrainSince),
		NeedsAttention: true,
		Remedy:         "Resume it when the work on it is done. Until then it runs no pods, and upgrades wait.",
		Command:        a.command("node", "resume", n.Name),
	}
	if n.ForReboot {
		wait.Message = "machine " + n.Name + " is in maintenance for a reboot"
		wait.NeedsAttention = false
		wait.Remedy = "Slipway resumes it after the reboot. To give the reboot up, resume it now."
	}
	return wait
}
