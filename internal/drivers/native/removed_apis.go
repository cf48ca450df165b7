package native

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"slipway.dev/slipway/internal/kube/health"
	"slipway.dev/slipway/pkg/drivers"
)

// checkRemovedAPIs refuses an upgrade that removes an API which any API server has been asked for. It waits for one that cannot be asked.
func (c *cluster) checkRemovedAPIs(ctx context.Context, cluster health.Cluster) (clean bool, err error) {
	if c.request.Force {
		return true, nil
	}
	to := c.state.Upgrade.To
	servers := slices.DeleteFunc(c.controlPlane(), func(n *node) bool { return !n.staying() })
	used, silent := map[string]string{}, map[*node]error{}
	var mu sync.Mutex
	each(servers, func(n *node) {
		own, err := cluster.DeprecatedAPIs(ctx, c.apiServerOf(n))
		mu.Lock()
		defer mu.Unlock()
		maps.Copy(used, own)
		silent[n] = err
	})
	maps.DeleteFunc(used, func(_, removal string) bool { return removal == "" || minor(removal) > minor(to) })
	if len(used) > 0 {
		wait := c.advisor().removedAPIs(to)
		refusal := fmt.Errorf("%s removes APIs that have been used since an API server started: %s; once nothing needs them, run `%s`",
			to, strings.Join(slices.Sorted(maps.Keys(used)), ", "), wait.Command)
		return false, drivers.Explain(drivers.InvalidConfig(refusal), wait)
	}
	for _, n := range servers {
		if err := silent[n]; err != nil {
			c.explain(c.advisor().removedAPIsUnknown(n.Name, to, err))
			c.progress = drivers.Wait(5*time.Second, "the API server on "+n.Name+" to say which deprecated APIs are in use")
			return false, nil //nolint:nilerr // An API server that cannot be asked is waited for.
		}
	}
	return true, nil
}
