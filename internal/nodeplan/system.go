package nodeplan

import (
	_ "embed"
	"maps"
	"slices"
	"strconv"
	"strings"

	"slipway.dev/slipway/internal/release"
	"slipway.dev/slipway/pkg/drivers"
)

// Where the cluster's DNS server is.
const (
	DNSNamespace  = "kube-system"
	DNSDeployment = "coredns"
)

//go:embed system.yaml
var system string

// SystemManifest returns the objects that every native cluster has: DNS, and the
// API server's right to reach kubelets. CoreDNS refuses to start if it is to forward and has nowhere to.
// nodes counts those that could run it: it has a pod on each of two.
func SystemManifest(config drivers.Configuration, forward bool, nodes int) string {
	flags := map[string]string{"conf": "/etc/coredns/Corefile"}
	maps.Copy(flags, config.Components.DNS.Args)
	var args []string
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		// Kubernetes expands $(NAME) in a container's arguments.
		args = append(args, quote(strings.ReplaceAll("-"+name+"="+flags[name], "$", "$$")))
	}
	upstream := ""
	if forward {
		upstream = "forward . /etc/resolv.conf"
	}
	return strings.NewReplacer(
		"$ARGS", "["+strings.Join(args, ", ")+"]",
		"$IMAGE", quote(Image(config, release.ImageDNS)),
		"$ADDRESS", quote(DNSAddress(config.Network)),
		"$DOMAIN", config.Network.Domain,
		"$REPLICAS", strconv.Itoa(min(max(nodes, 1), 2)),
		"$FORWARD", upstream,
		"$KUBELET_CLIENT", kubeletClient,
	).Replace(system)
}

// AdminGroup may do everything in a cluster. Unlike system:masters, it goes through RBAC, and so can lose that right.
const AdminGroup = "slipway:admins"
