package workers

import (
	"context"
	"fmt"
	"time"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
)

// A kubelet registers its Node once each time it starts. To bring back a deleted Node, the engine changes a
// variable in the kubelet's environment, which every agent answers with a restart.

// registrationTimeout is how long a running kubelet gets to register before it is restarted.
const registrationTimeout = time.Minute

// Registered reports whether a machine has a Node. If it has none, the node's result says what that waits for.
func Registered(ctx context.Context, api model.API, n *model.Node) bool {
	registered, err := api.Node(ctx, n.Name)
	switch {
	case err != nil:
		n.Wait("its Node: " + err.Error())
	case registered == nil:
		n.Wait("its Node to register")
	default:
		return true
	}
	return false
}

// FindUnregistered returns the machines that stay and have no Node, and invalidates them so that their agents are asked.
// It finds none while the API cannot be read.
func FindUnregistered(ctx context.Context, api model.API, nodes model.Nodes) (missing model.Nodes, out model.Outcome) {
	client, err := api()
	if err != nil {
		return nil, out
	}
	for _, n := range nodes {
		if n.Leaving() || n.Member.Leaving || n.Member.Hold {
			continue
		}
		registered, err := client.Node(ctx, n.Name)
		if err != nil {
			break
		}
		if registered == nil {
			missing = append(missing, n)
		} else if n.LacksNode() {
			out.Merge(readmit(ctx, client, n))
		}
	}
	missing.Invalidate()
	return missing, out
}

// readmit notes that a machine has a Node again, and cordons that if the machine is in maintenance.
func readmit(ctx context.Context, client workload.Client, n *model.Node) (out model.Outcome) {
	if n.Maintenance {
		if err := client.EditNode(ctx, n.Name, cordon); err != nil {
			out.Wait(fmt.Sprintf("the Node %s to be cordoned again: %v", n.Name, err))
			return out
		}
	}
	n.NodeAwaitedSince = time.Time{}
	return out
}

// Reregister restarts the kubelet of a machine that has no Node, if that is due.
func Reregister(ctx context.Context, api model.API, n *model.Node, now time.Time) (out model.Outcome) {
	client, err := api()
	if err != nil || !n.Process(nodeconfig.Kubelet).Healthy {
		// A kubelet that is down registers when it starts.
		return out
	}
	// Asking the agents may have taken long enough for it to register.
	if registered, err := client.Node(ctx, n.Name); err != nil || registered != nil {
		return out
	}
	if n.Maintenance {
		// The next step cordons it.
		out.Wait("the Node " + n.Name + " to be registered again")
	}
	if n.Joined() && !n.LacksNode() {
		// The new Node gets another pod range, so pods that stayed bound to it would keep addresses that nothing routes.
		if err := client.DeleteNode(ctx, n.Name); err != nil {
			out.Wait(fmt.Sprintf("the pods of the deleted Node %s to be deleted: %v", n.Name, err))
			return out
		}
	}
	if awaitNode(n, now) {
		out.Warn(reasonNodeMissing, fmt.Sprintf("machine %s has no Node, so its kubelet is restarted to register it", n.Name))
	}
	return out
}

// awaitNode notes that a running kubelet has no Node, and reports whether it is to be restarted now.
func awaitNode(n *model.Node, now time.Time) (restart bool) {
	if !n.LacksNode() && !n.Joined() {
		n.NodeAwaitedSince = now
	}
	if n.LacksNode() && now.Sub(n.NodeAwaitedSince) < registrationTimeout {
		return false
	}
	n.NodeAwaitedSince = now
	n.KubeletRestarts++
	return true
}
