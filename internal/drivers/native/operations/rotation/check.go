package rotation

import (
	"context"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/drivers/native/model"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// firstAffectedMinor is the first minor version whose kube-proxy has the fault that package proxyrules describes.
const firstAffectedMinor = 33

// Check refuses a rotation that could cut pods off from the API server's Service for good: one that restarts kube-proxy
// just after the only API server, under an agent that does not prepare that restart. ask fills in a node's status.
func Check(ctx context.Context, c *model.Cluster, ask func(context.Context, *model.Node) error) error {
	keys := c.Operation.Keys
	restartsBoth := slices.Contains(keys, v1.KeyAuthorities) || slices.Contains(keys, v1.KeyServiceAccount)
	affected := !c.Request.Config.Components.KubeProxy.Disabled && model.Minor(c.State.Version) >= firstAffectedMinor
	servers := c.Nodes.Present(v1.RoleControlPlane)
	if !restartsBoth || !affected || len(servers) != 1 {
		return nil
	}
	server := servers[0]
	if err := ask(ctx, server); err != nil {
		return fmt.Errorf("machine %s: %w", server.Name, err)
	}
	if server.Status == nil || server.Status.PreparesKubeProxy {
		return nil
	}
	refresh := c.Command("upgrade", c.Request.Cluster.Name, "--refresh")
	return drivers.InvalidConfig(fmt.Errorf("with this cluster's node agent and one control-plane machine, the rotation could cut pods off "+
		"from the API server; remove spec.agentVersion if it is set, run `%s`, and then rotate", refresh))
}
