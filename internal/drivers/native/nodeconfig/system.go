package nodeconfig

import (
	_ "embed"
	"maps"
	"slices"
	"strconv"
	"strings"

	"slipway.dev/slipway/pkg/drivers"
)

// The namespace and name of the cluster's DNS Deployment.
const (
	DNSNamespace  = "kube-system"
	DNSDeployment = "coredns"
)

//go:embed system.yaml
var system string

//go:embed dns.yaml
var systemDNS string

// SystemManifest returns the objects that every native cluster has: Slipway's RBAC bindings, and CoreDNS unless it is disabled.
// forward must be false if a node has no name server, since CoreDNS would not start there.
// nodes counts the nodes that can run CoreDNS, which gets a replica on up to two of them.
func SystemManifest(config drivers.Configuration, forward bool, nodes int) string {
	dns := config.Components.DNS
	text := system
	if !dns.Disabled {
		text += "---\n" + systemDNS
	}
	// Kubernetes expands $(NAME) in a container's arguments and variables.
	literal := func(text string) string { return quote(strings.ReplaceAll(text, "$", "$$")) }
	flags := flagValues(map[string]string{"conf": "/etc/coredns/Corefile"}, dns)
	var args, variables []string
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		for _, value := range flags[name] {
			args = append(args, literal("-"+name+"="+value))
		}
	}
	for _, variable := range dns.Env {
		variables = append(variables, "{name: "+quote(variable.Name)+", value: "+literal(variable.Value)+"}")
	}
	env := ""
	if len(variables) > 0 {
		env = "\n          env: [" + strings.Join(variables, ", ") + "]"
	}
	upstream := ""
	if forward {
		upstream = "forward . /etc/resolv.conf"
	}
	return strings.NewReplacer(
		"$ARGS", "["+strings.Join(args, ", ")+"]"+env,
		"$IMAGE", quote(dnsImage(config)),
		"$ADDRESS", quote(DNSAddress(config.Network)),
		"$DOMAIN", config.Network.Domain,
		"$REPLICAS", strconv.Itoa(min(max(nodes, 1), 2)),
		"$FORWARD", upstream,
		"$KUBELET_CLIENT", kubeletClient,
	).Replace(text)
}

// AdminGroup may do everything in a cluster. Unlike system:masters, it is authorized by RBAC, so its access can be revoked.
const AdminGroup = "slipway:admins"
