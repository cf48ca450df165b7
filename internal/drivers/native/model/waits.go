package model

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// ReasonCrashLooping is the reason of a wait for a process that is crash-looping.
const ReasonCrashLooping = "ProcessCrashLooping"

// Obstacle is what some work must wait for. The zero value is none.
type Obstacle struct {
	// What completes "waiting for".
	What string
	// Wait is set for an obstacle that can last.
	Wait v1.Wait
}

// Exists is false of the zero value.
func (o Obstacle) Exists() bool { return o.What != "" }

// BlockedBy is for work that waits for another machine to be in service. work names it, as in "the restart of machine a".
func BlockedBy(other *Node, work, what string) Obstacle {
	switch {
	case other.Maintenance:
		return Obstacle{What: what, Wait: v1.Wait{
			Reason:         "BlockedByMaintenance",
			Machine:        other.Name,
			Message:        fmt.Sprintf("%s waits for machine %s, which is in maintenance", work, other.Name),
			NeedsAttention: true,
			Remedy:         "Return it to service.",
			Command:        remedy.Command(other.Member.Namespace, "node", "resume", other.Name),
		}}
	case other.Gone || other.Member.Leaving || !other.Joined():
		// What holds up its deletion or its start is reported for that machine.
		return Obstacle{What: what}
	}
	message := fmt.Sprintf("%s waits for machine %s, which is not healthy", work, other.Name)
	return Obstacle{What: what, Wait: RepairOrDelete("BlockedByMachine", message, other)}
}

// RepairOrDelete is the wait of work that a broken machine holds up.
func RepairOrDelete(reason, message string, down *Node) v1.Wait {
	return v1.Wait{
		Reason:  reason,
		Machine: down.Name,
		Message: message,
		Remedy:  fmt.Sprintf("Repair machine %s, or delete it to have it replaced. Remediation does that by itself where it is enabled.", down.Name),
		Command: remedy.DeleteMachine(down.Member.Namespace, down.Name),
	}
}

// MachineFault is the wait for a fault that ends when its machine is replaced. Without a quorum no etcd or control-plane machine can be.
func MachineFault(n *Node, quorum bool, reason, message, advice string) v1.Wait {
	wait := v1.Wait{Reason: reason, Message: message, Machine: n.Name}
	if n.Core() && !quorum {
		wait.Remedy = "Repair the machine or restore a snapshot. It cannot be replaced, because etcd has no quorum without it."
		return wait
	}
	wait.Remedy = advice + ", or delete the Machine to have it replaced."
	wait.Command = remedy.DeleteMachine(n.Member.Namespace, n.Name)
	return wait
}

// AgentUnreachable is the wait for a machine whose agent does not answer.
func AgentUnreachable(n *Node, quorum bool) v1.Wait {
	message := "machine " + n.Name + " does not answer"
	if n.Result.Err != nil {
		message += ": " + n.Result.Err.Error()
	}
	return MachineFault(n, quorum, "AgentUnreachable", message, "Start the machine or restore the network to it")
}

// InMaintenance is the wait for a machine that is in maintenance.
func InMaintenance(n *Node) v1.Wait {
	wait := v1.Wait{
		Reason:         "NodeInMaintenance",
		Message:        "machine " + n.Name + " is in maintenance",
		Machine:        n.Name,
		Since:          Since(n.DrainSince),
		NeedsAttention: true,
		Remedy:         "Resume it when the work on it is done. Until then it runs no pods, and upgrades wait.",
		Command:        remedy.Command(n.Member.Namespace, "node", "resume", n.Name),
	}
	if n.ForReboot {
		wait.Message = "machine " + n.Name + " is in maintenance for a reboot"
		wait.NeedsAttention = false
		wait.Remedy = "Slipway resumes it after the reboot. To give the reboot up, resume it now."
	}
	return wait
}

// DiskReserve is the disk space that a node must have left once it has the binaries of an upgrade.
const DiskReserve = 1 << 30

// DiskFull is the wait of work that needs more disk space on a machine.
func DiskFull(machine, work string, needed uint64) v1.Wait {
	return v1.Wait{
		Reason:         "NotEnoughDiskSpace",
		Message:        fmt.Sprintf("%s needs %d MiB free in %s on machine %s", work, needed>>20, agentapi.DataDir, machine),
		Machine:        machine,
		NeedsAttention: true,
		Remedy:         "Free that much space on the machine, or enlarge its disk.",
	}
}

// Since returns a time as the start of a wait, or nil for the zero time.
func Since(t time.Time) *metav1.Time {
	if t.IsZero() {
		return nil
	}
	return new(metav1.NewTime(t))
}
