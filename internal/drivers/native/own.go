package native

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// taintUninitialized is on a Node until its cloud controller manager has seen to it.
const taintUninitialized = "node.cloudprovider.kubernetes.io/uninitialized"

// admitFoundation refuses a change to what Services, pods and Nodes have been given for good.
func (c *cluster) admitFoundation() error {
	was, now := c.state.Network, c.request.Config.Network
	refuse := func(field, from, why string) error {
		return fmt.Errorf("spec.network cannot change once the cluster exists: put %s back to %s, since %s, or make a new cluster", field, from, why)
	}
	switch {
	case !slices.Equal(was.ServiceCIDRs, now.ServiceCIDRs):
		return refuse("the service network, serviceCIDRs,", fmt.Sprint(was.ServiceCIDRs), "every Service has its address from it")
	case was.Domain != now.Domain:
		return refuse("the cluster domain", was.Domain, "pods and service account tokens carry it")
	case !slices.Equal(was.PodCIDRs, now.PodCIDRs):
		return refuse("the pod network, podCIDRs,", fmt.Sprint(was.PodCIDRs), "every Node has its range from it")
	case !equality.Semantic.DeepEqual(was, now):
		return refuse("plugin", string(was.Plugin), "running pods are attached by it")
	case c.state.CloudProvider != c.request.Config.CloudProvider:
		return errors.New("spec.cloudProvider cannot change once the cluster exists, since a Node keeps the provider ID that it registered with; put it back, or make a new cluster")
	}
	return nil
}

// providerID is what a Node registers with. A cloud controller manager would take the ID
// of a host that no cloud driver made for that of an instance which is gone, and delete the Node.
func (c *cluster) providerID(n *node) string {
	if c.request.Config.CloudProvider != "" {
		if info, _, _ := c.driverOf(n); info.OwnHosts || info.Local {
			return ""
		}
	}
	return n.member.ProviderID
}

// refuseFiles keeps an agent from replacing a file of its host that it could not put back.
func (c *cluster) refuseFiles(n *node, plan nodeconfig.Config) error {
	if n.status.KeepsOriginals || c.request.Fallback || plan.Definitions()[nodeconfig.FilesDefinition] == n.Definitions[nodeconfig.FilesDefinition] {
		return nil
	}
	for _, file := range nodeconfig.Files(c.request.Config, n.member.Group, n.Roles) {
		if !agentapi.InNodeDirs(file.Path) {
			return drivers.InvalidConfig(fmt.Errorf("the agent of machine %s is too old to put back what %s replaces; set spec.agentVersion first, in a change of its own, or use a path under /etc/kubernetes", n.Name, file.Path))
		}
	}
	return nil
}

func (c *cluster) unplugged(registered *corev1.Node) bool {
	return registered != nil && c.request.Config.Network.Plugin == v1.NetworkNone && workload.LacksNetworkPlugin(registered)
}

// lacking lists the Nodes that wait for a network plugin, and those that wait for a cloud controller manager.
func (c *cluster) lacking(nodes map[string]*corev1.Node) (unplugged, uninitialized []string) {
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if c.unplugged(nodes[name]) {
			unplugged = append(unplugged, name)
		}
		if c.request.Config.CloudProvider != "" && slices.ContainsFunc(nodes[name].Spec.Taints, func(t corev1.Taint) bool { return t.Key == taintUninitialized }) {
			uninitialized = append(uninitialized, name)
		}
	}
	return unplugged, uninitialized
}

// lackWaits explains lacks. Only a person can end it if there is no add-on that may bring what is missing.
func (c *cluster) lackWaits(nodes map[string]*corev1.Node) (waits []v1.Wait) {
	unplugged, uninitialized := c.lacking(nodes)
	if len(uninitialized) > 0 {
		waits = append(waits, c.advisor().cloudControllerMissing(conditions.List(uninitialized, ", ")))
	}
	if len(unplugged) > 0 {
		waits = append(waits, c.advisor().networkPluginMissing(conditions.List(unplugged, ", ")))
	}
	// A plugin that works on one Node is installed, and may only be starting on the others.
	absent := len(unplugged) == len(nodes) || len(uninitialized) == len(nodes)
	for i := range waits {
		waits[i].NeedsAttention = absent && len(c.request.Config.Addons) == 0
	}
	return waits
}

// lacks names what the cluster's owner has yet to install for its Nodes to work, or returns "".
func (c *cluster) lacks(nodes map[string]*corev1.Node) string {
	unplugged, uninitialized := c.lacking(nodes)
	var missing []string
	if len(uninitialized) > 0 {
		missing = append(missing, fmt.Sprintf("a cloud controller manager to initialize %s (spec.cloudProvider is external, so install one)", conditions.List(uninitialized, ", ")))
	}
	if len(unplugged) > 0 {
		missing = append(missing, fmt.Sprintf("the pod network on %s (spec.network.plugin is none, so install a network plugin)", conditions.List(unplugged, ", ")))
	}
	return strings.Join(missing, ", and for ")
}

// lacksNow is lacks for a caller that has not looked at the Nodes.
func (c *cluster) lacksNow(ctx context.Context, client workload.Client) string {
	nodes, _ := client.Nodes(ctx)
	byName := map[string]*corev1.Node{}
	for _, registered := range nodes {
		byName[registered.Name] = registered
	}
	return c.lacks(byName)
}

// supplyLacks applies the add-ons ahead of their turn while the cluster lacks what they may bring.
// Else an upgrade or a drain would wait for Nodes that wait for it. It deletes nothing, and leaves failures to applyObjects.
func (c *cluster) supplyLacks(ctx context.Context, objects []object) {
	config, wanted := c.request.Config, digest(objects)
	if config.Network.Plugin != v1.NetworkNone && config.CloudProvider == "" || c.request.Fallback || c.held || c.state.ObjectsApplied == wanted || c.state.ObjectsSupplied == wanted {
		return
	}
	client, err := c.workload()
	if err != nil || c.lacksNow(ctx, client) == "" {
		return
	}
	for _, o := range objects {
		if o.Addon != "" {
			err = errors.Join(err, c.applyObject(ctx, client, o))
		}
	}
	if err == nil {
		c.state.ObjectsSupplied = wanted
	}
}

// offerDetour lets the server reach the API before the spec's endpoint answers, which an add-on may be what brings about.
func (c *cluster) offerDetour(client workload.Client) {
	var addresses []string
	for _, n := range c.serving(v1.RoleControlPlane) {
		// The addresses of hosts on this machine lead nowhere from the server's own network.
		if info, _, err := c.driverOf(n); err == nil && !info.Local && c.request.OwnEndpoint {
			addresses = append(addresses, net.JoinHostPort(n.address(corev1.NodeExternalIP, corev1.NodeInternalIP), nodeconfig.APIPort))
		}
	}
	if detourer, ok := client.(workload.Detourer); ok {
		detourer.SetDetour(c.request.Endpoint, addresses)
	}
}

// observeEndpoint is for a cluster whose machines are all well.
func (c *cluster) observeEndpoint(ctx context.Context, client workload.Client, seen *drivers.Observation) {
	detourer, ok := client.(workload.Detourer)
	if !ok {
		return
	}
	if err := detourer.CheckEndpoint(ctx); err != nil {
		seen.Problem = fmt.Sprintf("its endpoint %s does not answer, though its machines do: %v", c.request.Endpoint, err)
		seen.Waits = append(seen.Waits, c.advisor().endpointUnreachable(seen.Problem))
	}
}
