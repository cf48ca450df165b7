package native

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// The reasons of the waits that hold up a removal or a roll.
const (
	reasonLastMember           = "LastEtcdMember"
	reasonQuorumAtRisk         = "EtcdQuorumAtRisk"
	reasonAwaitsReplacement    = "AwaitingReplacement"
	reasonOnlySnapshotCopy     = "OnlySnapshotCopy"
	reasonBlockedByMachine     = "BlockedByMachine"
	reasonBlockedByMaintenance = "BlockedByMaintenance"
	reasonDrainBlocked         = "DrainBlocked"
	reasonLifecycleHook        = "LifecycleHook"
	reasonForeignEtcdMember    = "ForeignEtcdMember"
	remedyForAwaitedMachines   = "Nothing while a replacement starts. If none does, correct the control plane's machine config, or give it another host."
)

// obstacle is what a step must wait for. The zero value is none.
type obstacle struct {
	// what completes "waiting for".
	what string
	// wait is set for an obstacle that can last.
	wait v1.Wait
}

func (o obstacle) exists() bool { return o.what != "" }

// report adds the obstacle's typed wait to the step's result, and returns what is waited for.
func (c *cluster) report(o obstacle) string {
	if o.wait.Reason != "" {
		c.told.Waits = append(c.told.Waits, o.wait)
	}
	return o.what
}

func lastMember(n *node, what string) obstacle {
	return obstacle{what, v1.Wait{
		Reason:  reasonLastMember,
		Machine: n.Name,
		Message: fmt.Sprintf("machine %s is being deleted, but it is the last etcd member, and the cluster's data would go with it", n.Name),
		Remedy:  remedyForAwaitedMachines,
	}}
}

func awaitsReplacement(n *node, component string) obstacle {
	return obstacle{"a replacement to have a healthy " + component, v1.Wait{
		Reason:  reasonAwaitsReplacement,
		Machine: n.Name,
		Message: fmt.Sprintf("machine %s is being deleted, but keeps running until a machine that stays has a healthy %s", n.Name, component),
		Remedy:  remedyForAwaitedMachines,
	}}
}

// quorumAtRisk is for a member whose removal would cost the quorum while another is down.
func quorumAtRisk(n, down *node, what string) obstacle {
	message := fmt.Sprintf("machine %s cannot leave, because etcd would lose its quorum while the member on machine %s is down", n.Name, down.Name)
	return obstacle{what, repairOrDelete(reasonQuorumAtRisk, message, down)}
}

// foreignMember is for a voter that no Machine has, and that Slipway therefore leaves in etcd.
func foreignMember(peerURL, what string) obstacle {
	return obstacle{what, v1.Wait{
		Reason:         reasonForeignEtcdMember,
		Message:        fmt.Sprintf("etcd has the member %s, which belongs to no Machine and counts as down", peerURL),
		NeedsAttention: true,
		Remedy:         "Remove it with `etcdctl member remove`.",
	}}
}

// blockedBy is for work that waits for another machine to be in service. work names it, as in "the restart of a".
func blockedBy(other *node, work, what string) obstacle {
	switch {
	case other.Maintenance:
		return obstacle{what, v1.Wait{
			Reason:         reasonBlockedByMaintenance,
			Machine:        other.Name,
			Message:        fmt.Sprintf("%s waits for machine %s, which is in maintenance", work, other.Name),
			NeedsAttention: true,
			Remedy:         "Put it back in service.",
			Command:        remedy.Command(other.member.Namespace, "node", "resume", other.Name),
		}}
	case other.gone || other.member.Leaving || !other.joined():
		// What holds up its deletion or its start is reported for that machine.
		return obstacle{what: what}
	}
	message := fmt.Sprintf("%s waits for machine %s, which is not healthy", work, other.Name)
	return obstacle{what, repairOrDelete(reasonBlockedByMachine, message, other)}
}

func repairOrDelete(reason, message string, down *node) v1.Wait {
	return v1.Wait{
		Reason:  reason,
		Machine: down.Name,
		Message: message,
		Remedy:  fmt.Sprintf("Repair machine %s, or delete it to have it replaced. Remediation does that by itself where it is on.", down.Name),
		Command: remedy.Command(down.member.Namespace, "delete", "machine", down.Name),
	}
}

func preDrainHooks(n *node) obstacle {
	hooks := conditions.List(n.member.Budget.Hooks, ", ")
	return obstacle{"the preDrain hook " + hooks, v1.Wait{
		Reason:  reasonLifecycleHook,
		Machine: n.Name,
		Message: fmt.Sprintf("machine %s is not drained while it has the preDrain hook %s", n.Name, hooks),
		Remedy:  "Have the hook's owner finish, or remove the Machine's preDrain hooks.",
		Command: remedy.Kubectl(n.member.Namespace, "patch", "machines.slipway.dev", n.Name, "--type", "merge", "-p", `{"spec": {"lifecycleHooks": {"preDrain": null}}}`),
	}}
}

func podsInTheWay(n *node, pods []workload.Obstacle) obstacle {
	what := workload.Describe(pods)
	return obstacle{what, v1.Wait{
		Reason:  reasonDrainBlocked,
		Machine: n.Name,
		Message: fmt.Sprintf("the drain of machine %s waits for %s", n.Name, what),
		Since:   new(metav1.NewTime(n.DrainSince)),
		Remedy:  "Let the pods be evicted, or skip the drain and leave them on the node.",
		Command: remedy.Kubectl(n.member.Namespace, "annotate", "machines.slipway.dev", n.Name, v1.AnnotationExcludeDrain+"=true"),
	}}
}
