package workers

import (
	"cmp"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// The reasons of the waits that are about one Node.
const (
	ReasonNodeNotReady      = "NodeNotReady"
	reasonNodeMissing       = "NodeMissing"
	reasonPodRangeExhausted = "PodRangeExhausted"
)

// Fault explains a Node that is missing or not Ready.
func Fault(n *model.Node, registered *corev1.Node, pods PodRange) (wait v1.Wait) {
	if registered == nil {
		return v1.Wait{
			Reason:  reasonNodeMissing,
			Message: "the Node of machine " + n.Name + " was deleted",
			Machine: n.Name,
			Remedy:  "Slipway restarts its kubelet, which registers the Node again.",
		}
	}
	ready := workload.ReadyCondition(registered)
	if registered.Spec.PodCIDR == "" && pods.taken >= pods.capacity() {
		wait = v1.Wait{
			Reason: reasonPodRangeExhausted,
			Message: fmt.Sprintf("the Node %s has no pod addresses: the pod range %s has room for %d nodes of /%d, and all are taken",
				n.Name, pods.cidr, pods.capacity(), pods.nodeBits),
			Machine:        n.Name,
			NeedsAttention: true,
			Remedy: "Lower the replicas, or set maxSurge to 0 in a rollout, so that the nodes fit. " +
				"The pod range cannot change, so more nodes need a new cluster.",
		}
	} else {
		message := fmt.Sprintf("the Node %s is not Ready: %s", n.Name, cmp.Or(ready.Message, "its kubelet does not report"))
		advice := "Check that the machine runs and read `" + remedy.Command(n.Member.Namespace, "logs", n.Name, nodeconfig.Kubelet) + "`"
		wait = model.MachineFault(n, true, ReasonNodeNotReady, message, advice)
	}
	wait.Since = model.Since(ready.LastTransitionTime.Time)
	return wait
}

// PodRange is the cluster's pod range, as far as its Nodes have been given parts of it.
type PodRange struct {
	cidr netip.Prefix
	// nodeBits is the prefix length of a Node's part, and taken the number of Nodes that have one.
	nodeBits, taken int
}

// PodRangeOf counts the parts that some Nodes have.
func PodRangeOf(network v1.Network, nodes map[string]*corev1.Node) (r PodRange) {
	if len(network.PodCIDRs) == 0 {
		return r
	}
	// A range that does not parse contains nothing.
	r.cidr, _ = netip.ParsePrefix(network.PodCIDRs[0])
	for _, registered := range nodes {
		part, err := netip.ParsePrefix(registered.Spec.PodCIDR)
		if err != nil || !r.cidr.Contains(part.Addr()) {
			continue
		}
		r.nodeBits = max(r.nodeBits, part.Bits())
		r.taken++
	}
	return r
}

func (r PodRange) capacity() int {
	const mostBits = 30
	return 1 << min(max(r.nodeBits-r.cidr.Bits(), 0), mostBits)
}
