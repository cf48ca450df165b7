package native

import (
	"context"
	"fmt"
	"time"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/drivers"
)

// A kubelet registers its Node once each time it starts. To bring back a deleted Node, the engine changes a
// variable in the kubelet's environment, which every agent answers with a restart.

// registrationPatience is how long a running kubelet gets to register before it is restarted.
const registrationPatience = time.Minute

// lacksNode is true from when a running kubelet is found without its Node until that is back.
func (s *repairState) lacksNode() bool { return !s.NodeAwaitedSince.IsZero() }

// awaitNode notes that a running kubelet has no Node, and reports whether it is to be restarted now.
func (s *repairState) awaitNode(now time.Time, registeredBefore bool) (restart bool) {
	if !s.lacksNode() && !registeredBefore {
		s.NodeAwaitedSince = now
	}
	if s.lacksNode() && now.Sub(s.NodeAwaitedSince) < registrationPatience {
		return false
	}
	s.NodeAwaitedSince = now
	s.KubeletRestarts++
	return true
}

// findMissingNodes returns the machines that stay and have no Node, and has the survey ask them. It finds none while the API cannot be seen.
func (c *cluster) findMissingNodes(ctx context.Context) (missing []*node) {
	client, err := c.workload()
	if err != nil {
		return nil
	}
	for _, n := range c.nodes {
		if n.leaving() || n.member.Leaving || n.member.Hold {
			continue
		}
		registered, err := client.Node(ctx, n.Name)
		if err != nil {
			return missing
		}
		if registered == nil {
			n.Synced = false
			missing = append(missing, n)
		} else if n.lacksNode() {
			c.welcomeBack(ctx, client, n)
		}
	}
	return missing
}

// welcomeBack cordons the new Node of a machine that is in maintenance.
func (c *cluster) welcomeBack(ctx context.Context, client workload.Client, n *node) {
	if n.Maintenance {
		if err := client.EditNode(ctx, n.Name, cordon); err != nil {
			c.wait(fmt.Sprintf("the Node %s to be cordoned again: %v", n.Name, err))
			return
		}
	}
	n.NodeAwaitedSince = time.Time{}
}

// reregister restarts the kubelet of a machine that has no Node, if that is due.
func (c *cluster) reregister(ctx context.Context, n *node) {
	if !n.process(nodeconfig.Kubelet).Healthy {
		// It registers when it starts.
		return
	}
	// The survey may have taken long enough for it to register.
	if registered, err := c.client.Node(ctx, n.Name); err != nil || registered != nil {
		return
	}
	if n.Maintenance {
		// The next step cordons it.
		c.wait("the Node " + n.Name + " to be registered again")
	}
	if n.joined() && !n.lacksNode() {
		// The new Node gets another pod range, so pods that stayed bound to it would keep addresses that nothing routes.
		if err := c.client.DeleteNode(ctx, n.Name); err != nil {
			c.wait(fmt.Sprintf("the pods of the deleted Node %s to be deleted: %v", n.Name, err))
			return
		}
	}
	if n.awaitNode(c.now, n.joined()) {
		message := fmt.Sprintf("machine %s has no Node, so its kubelet is restarted to register it", n.Name)
		c.told.Events = append(c.told.Events, drivers.Event{Reason: "NodeMissing", Message: message, Warning: true})
	}
}
