package native

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// podRange is the cluster's pod range, as far as its Nodes have been given parts of it.
type podRange struct {
	cidr netip.Prefix
	// nodeBits is the prefix length of a Node's part, and taken the number of Nodes that have one.
	nodeBits, taken int
}

func podRangeOf(network v1.Network, nodes map[string]*corev1.Node) (r podRange) {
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

func (r podRange) capacity() int {
	const mostBits = 30
	return 1 << min(max(r.nodeBits-r.cidr.Bits(), 0), mostBits)
}

func (r podRange) exhausted() bool { return r.taken >= r.capacity() }
