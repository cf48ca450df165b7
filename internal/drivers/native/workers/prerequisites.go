package workers

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// taintUninitialized is on a Node until its cloud controller manager has initialized it.
const taintUninitialized = "node.cloudprovider.kubernetes.io/uninitialized"

// ByName indexes Nodes by their names.
func ByName(nodes []*corev1.Node) map[string]*corev1.Node {
	byName := map[string]*corev1.Node{}
	for _, registered := range nodes {
		byName[registered.Name] = registered
	}
	return byName
}

// AwaitsNetworkPlugin is true of a Node that lacks only the network plugin which the cluster's owner is to install.
func AwaitsNetworkPlugin(network v1.Network, registered *corev1.Node) bool {
	return registered != nil && network.Plugin == v1.NetworkNone && workload.LacksNetworkPlugin(registered)
}

// MissingPrerequisites says what the cluster's owner has yet to install for its Nodes to work: a cloud controller manager, or a network plugin.
// what completes "waiting for", and is empty if nothing is missing.
func MissingPrerequisites(config drivers.Configuration, nodes map[string]*corev1.Node) (what string, waits []v1.Wait) {
	var withoutNetwork, uninitialized []string
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if AwaitsNetworkPlugin(config.Network, nodes[name]) {
			withoutNetwork = append(withoutNetwork, name)
		}
		tainted := slices.ContainsFunc(nodes[name].Spec.Taints, func(t corev1.Taint) bool { return t.Key == taintUninitialized })
		if config.CloudProvider != "" && tainted {
			uninitialized = append(uninitialized, name)
		}
	}
	// A plugin that works on one Node is installed, and may only be starting on the others. An add-on may bring one that is not.
	absent := len(withoutNetwork) == len(nodes) || len(uninitialized) == len(nodes)
	needsAttention := absent && len(config.Addons) == 0
	var missing []string
	if len(uninitialized) > 0 {
		names := conditions.List(uninitialized, ", ")
		missing = append(missing, fmt.Sprintf("a cloud controller manager to initialize %s (spec.cloudProvider is external, so install one)", names))
		waits = append(waits, v1.Wait{
			Reason:         "CloudControllerMissing",
			Message:        "no cloud controller manager has initialized " + names + ", and spec.cloudProvider is external",
			NeedsAttention: needsAttention,
			Remedy:         "Install your cloud's controller manager in the cluster, or add it to spec.addons.",
		})
	}
	if len(withoutNetwork) > 0 {
		names := conditions.List(withoutNetwork, ", ")
		missing = append(missing, fmt.Sprintf("the pod network on %s (spec.network.plugin is none, so install a network plugin)", names))
		waits = append(waits, v1.Wait{
			Reason:         "NetworkPluginMissing",
			Message:        "there is no pod network on " + names + ", and spec.network.plugin is none",
			NeedsAttention: needsAttention,
			Remedy:         "Install a network plugin in the cluster, or add one to spec.addons.",
		})
	}
	return strings.Join(missing, ", and for "), waits
}
