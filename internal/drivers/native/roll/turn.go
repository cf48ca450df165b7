package roll

import (
	"context"
	"fmt"
	"slices"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/rollout"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// turn is the nodes whose processes may be restarted now, and what the others wait for.
type turn struct {
	nodes model.Nodes
	// blockedBy is set if no further node may go. held is true if that is for the request's Hold.
	blockedBy string
	held      bool
}

// nextTurn asks package rollout whose turn it is.
func nextTurn(ctx context.Context, c *model.Cluster, api model.API) (t turn, out model.Outcome) {
	if !c.Nodes.Some((*model.Node).Disrupts) {
		return t, out
	}
	decided := describe(ctx, c, api, func(n *model.Node) bool { return n.Disrupts() && c.Drains(n) }).NextTurn()
	unstored := false
	for _, i := range decided.Next {
		t.nodes = append(t.nodes, c.Nodes[i])
		unstored = noteWhatIsDown(c.Nodes[i]) || unstored
	}
	switch {
	case unstored:
		out.Advance("the next machine's turn")
		return turn{}, out
	case decided.Held:
		t.blockedBy, t.held = c.Request.Hold, true
	case decided.Refusal != nil:
		out.Blocked = true
		t.blockedBy = out.Report(obstacleOf(c.Nodes, decided.Refusal))
	}
	return t, out
}

// RefuseDrain says what must happen before a node is drained outside a roll.
func RefuseDrain(ctx context.Context, c *model.Cluster, api model.API, n *model.Node) model.Obstacle {
	inPlace := describe(ctx, c, api, func(other *model.Node) bool { return other == n })
	return obstacleOf(c.Nodes, inPlace.Refuse(slices.Index(c.Nodes, n), nil))
}

// refuseJoining says what must happen before a machine that has not joined is sent another node config.
func refuseJoining(ctx context.Context, c *model.Cluster, api model.API, n *model.Node) model.Obstacle {
	inPlace := describe(ctx, c, api, func(*model.Node) bool { return false })
	return obstacleOf(c.Nodes, inPlace.RefuseJoining(slices.Index(c.Nodes, n)))
}

// describe gathers what the decisions of a roll need. It reads the cluster's Nodes only if one is to be drained.
func describe(ctx context.Context, c *model.Cluster, api model.API, drains func(*model.Node) bool) rollout.InPlace {
	// A rollback does not wait for the hold, nor does a restore or a rotation.
	rollingBack := c.Request.Fallback && c.State.Rolled
	r := rollout.InPlace{Hold: c.Request.Hold != "" && !rollingBack && c.State.Busy() == ""}
	for _, n := range c.Nodes {
		sent := n.HasConfig()
		r.Nodes = append(r.Nodes, rollout.Node{
			Etcd: n.Has(v1.RoleEtcd), ControlPlane: n.Has(v1.RoleControlPlane), Worker: n.Has(v1.RoleWorker),
			Pool: n.Member.Budget.Pool, MaxUnavailable: n.Member.Budget.MaxUnavailable,
			Joined: n.Joined(), Synced: n.Synced, Deleting: n.Member.Leaving, Leaving: n.Leaving(), Gone: n.Gone,
			Maintenance: n.Maintenance, Unregistered: n.LacksNode(),
			EtcdHealthy: n.Process(nodeconfig.Etcd).Healthy, APIServerHealthy: n.Process(nodeconfig.APIServer).Healthy,
			EtcdUp: n.EtcdUp(), EtcdAnswers: n.Etcd != nil, Seat: c.Etcd.Seat(n),
			Outdated: n.Disrupts(), Drains: drains(n), Sent: sent, Unsent: n.Config != nil && !sent,
			Restarting: n.Shape == model.Restarting, Draining: !n.DrainSince.IsZero(),
			Expiring: n.Expires.Sub(c.Now) < n.Lifetime/10,
		})
	}
	if !slices.ContainsFunc(r.Nodes, func(n rollout.Node) bool { return n.Drains }) {
		return r
	}
	client, err := api()
	if err != nil {
		r.Unseen = err.Error()
		return r
	}
	for i, n := range c.Nodes {
		if !n.Has(v1.RoleWorker) || !n.Joined() || n.Gone {
			continue
		}
		registered, err := client.Node(ctx, n.Name)
		if err != nil {
			r.Nodes[i].Unseen = err.Error()
		}
		r.Nodes[i].Ready = model.NodeReady(registered)
	}
	return r
}

// obstacleOf puts a refusal into words.
func obstacleOf(nodes model.Nodes, refusal *rollout.Refusal) model.Obstacle {
	if refusal == nil {
		return model.Obstacle{}
	}
	name := nodes[refusal.Node].Name
	switch {
	case refusal.Unseen != "":
		return model.Obstacle{What: "the API server: " + refusal.Unseen}
	case len(refusal.Unhealthy) > 0:
		other := nodes[refusal.Unhealthy[0]]
		return model.BlockedBy(other, "the restart of machine "+name, fmt.Sprintf("%s to be healthy before %s is restarted", other.Name, name))
	}
	var names []string
	for _, i := range refusal.Unavailable {
		names = append(names, nodes[i].Name)
	}
	what := fmt.Sprintf("%s to be in service, or gone, before %s is drained", conditions.List(names, ", "), name)
	return model.BlockedBy(nodes[refusal.Unavailable[0]], "the drain of machine "+name, what)
}
