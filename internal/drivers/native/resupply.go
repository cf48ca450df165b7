package native

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// The waits of a node that has lost binaries.
const (
	reasonRestoringBinaries   = "RestoringBinaries"
	reasonBinariesUnavailable = "BinariesUnavailable"
)

// resupplyRetry is the pause after lost binaries could not be fetched.
const resupplyRetry = 30 * time.Second

// observeBinaries asks for maintenance if an etcd or control-plane node has lost its agent or its kubelet.
// Sandbox hosts read them from the release cache, so they all lose them with it, and nothing else shows that until a process restarts.
func (c *cluster) observeBinaries(ctx context.Context, seen *drivers.Observation) {
	lacking := c.some(func(n *node) bool { return n.status != nil && n.staying() && c.hasLostBinaries(ctx, n) })
	seen.MaintenanceDue = seen.MaintenanceDue || lacking
}

func (c *cluster) hasLostBinaries(ctx context.Context, n *node) bool {
	manifest := c.state.Releases[n.Releases[n.Version]]
	if manifest == nil || n.Agent == "" {
		return false
	}
	kubelet := manifest.Programs[nodeconfig.Kubelet]
	if pin, pinned := n.Pins[nodeconfig.Kubelet]; pinned {
		kubelet = pin.Programs[nodeconfig.Kubelet]
	}
	return len(n.missingBlobs(ctx, []string{n.Agent, kubelet.SHA256})) > 0
}

// missingBlobs returns nothing for a node that does not answer, which is not known to lack anything.
func (n *node) missingBlobs(ctx context.Context, digests []string) []string {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	missing, _ := n.agent.MissingBlobs(ctx, digests)
	return missing
}

// resupply copies to each node that has its node config the binaries and images that it has lost since. That restarts nothing.
func (c *cluster) resupply(ctx context.Context) {
	configured := c.where(func(n *node) bool { return n.plan != nil && !n.leaving() && n.status.NodeConfigHash == n.plan.Hash() })
	var mu sync.Mutex
	unfinished := map[*node]error{}
	each(configured, func(n *node) {
		missing := n.missingBlobs(ctx, n.plan.Blobs())
		if len(missing) == 0 {
			return
		}
		if done, err := c.upload(ctx, n, missing); !done {
			mu.Lock()
			defer mu.Unlock()
			unfinished[n] = err
		}
	})
	for _, n := range configured {
		if err, lacks := unfinished[n]; lacks {
			c.awaitBinaries(n, err)
		}
	}
}

// awaitBinaries keeps the change open while binaries are on their way. If they cannot be had, all other work goes on.
func (c *cluster) awaitBinaries(n *node, err error) {
	if _, fetching := errors.AsType[*drivers.RetryAfterError](err); err == nil || fetching {
		c.told.Waits = append(c.told.Waits, v1.Wait{
			Reason: reasonRestoringBinaries, Machine: n.Name,
			Message: fmt.Sprintf("machine %s has lost binaries of its release", n.Name),
			Remedy:  "Slipway is copying them to it, after fetching those that the release cache lacks.",
		})
		c.wait("the binaries that " + n.Name + " has lost to be copied to it")
		return
	}
	c.told.Waits = append(c.told.Waits, v1.Wait{
		Reason: reasonBinariesUnavailable, Machine: n.Name, NeedsAttention: true,
		Message: fmt.Sprintf("machine %s has lost binaries, which its processes need when they restart, and they cannot be copied to it: %v", n.Name, err),
		Remedy:  "Make the release source reachable from the server, or run `slipway release import` there with a bundle of " + n.Version + ". Slipway keeps trying.",
	})
	c.told.MaintainAfter = resupplyRetry
}
