package agents

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// The reasons of the waits of a node that has lost binaries.
const (
	reasonRestoringBinaries   = "RestoringBinaries"
	reasonBinariesUnavailable = "BinariesUnavailable"
)

// resupplyRetry is the pause after lost binaries could not be fetched.
const resupplyRetry = 30 * time.Second

// ResupplyDue reports whether a node that has answered has lost its agent binary or its kubelet. Sandbox hosts read them
// from the release cache, so they all lose them with it, and nothing else shows that until a process restarts.
func ResupplyDue(ctx context.Context, c *model.Cluster) bool {
	return c.Nodes.Some(func(n *model.Node) bool {
		manifest := c.State.Releases[n.Releases[n.Version]]
		if n.Status == nil || !n.Staying() || manifest == nil || n.Agent == "" {
			return false
		}
		kubelet := manifest.Programs[nodeconfig.Kubelet]
		if pin, pinned := n.Pins[nodeconfig.Kubelet]; pinned {
			kubelet = pin.Programs[nodeconfig.Kubelet]
		}
		return len(missingBlobs(ctx, n, []string{n.Agent, kubelet.SHA256})) > 0
	})
}

// missingBlobs returns nothing for a node that does not answer, which is not known to lack anything.
func missingBlobs(ctx context.Context, n *model.Node, digests []string) []string {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	missing, _ := n.Conn.MissingBlobs(ctx, digests)
	return missing
}

// Resupply copies to each node that has its node config the binaries and images that it has lost since. That restarts nothing.
func (a *Client) Resupply(ctx context.Context) (out model.Outcome) {
	configured := a.cluster.Nodes.Where(func(n *model.Node) bool { return !n.Leaving() && n.HasConfig() })
	var mu sync.Mutex
	unfinished := map[*model.Node]error{}
	configured.Each(func(n *model.Node) {
		missing := missingBlobs(ctx, n, n.Config.Blobs())
		if len(missing) == 0 {
			return
		}
		if done, err := a.Upload(ctx, n, missing); !done {
			mu.Lock()
			defer mu.Unlock()
			unfinished[n] = err
		}
	})
	for _, n := range configured {
		if err, lacks := unfinished[n]; lacks {
			out.Merge(awaitBinaries(n, err))
		}
	}
	return out
}

// awaitBinaries keeps the change open while binaries are on their way. If they cannot be fetched, all other work continues.
func awaitBinaries(n *model.Node, err error) (out model.Outcome) {
	if _, fetching := errors.AsType[*drivers.RetryAfterError](err); err == nil || fetching {
		out.Explain(v1.Wait{
			Reason: reasonRestoringBinaries, Machine: n.Name,
			Message: fmt.Sprintf("machine %s has lost binaries of its release", n.Name),
			Remedy:  "Slipway is copying them to it, after fetching those that the release cache lacks.",
		})
		out.Wait("the binaries that " + n.Name + " has lost to be copied to it")
		return out
	}
	out.Explain(v1.Wait{
		Reason: reasonBinariesUnavailable, Machine: n.Name, NeedsAttention: true,
		Message: fmt.Sprintf("machine %s has lost binaries, which its processes need when they restart, and they cannot be copied to it: %v", n.Name, err),
		Remedy: "Make the release source reachable from the server, or run `slipway release import` there with a bundle of " + n.Version +
			". Slipway keeps trying.",
	})
	out.MaintainAfter = resupplyRetry
	return out
}
