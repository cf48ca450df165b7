package upgrade

import (
	"context"
	"fmt"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/builder"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/operations/snapshots"
	"slipway.dev/slipway/internal/drivers/native/verify"
)

// Upgrader runs the stages of one cluster's upgrade.
type Upgrader struct {
	Cluster   *model.Cluster
	API       model.API
	Agents    *agents.Client
	Builder   builder.Builder
	Snapshots snapshots.Store
	Prober    verify.Prober
}

// Run goes on to the next stage once the present one is complete. It always ends the step.
// rollBlocked is true if the roll cannot continue until some machine recovers or goes.
func (up Upgrader) Run(ctx context.Context, rollBlocked bool) (out model.Outcome, err error) {
	c, u := up.Cluster, up.Cluster.State.Upgrade
	switch u.Stage {
	case model.UpgradeChecks:
		out, err = up.check(ctx, rollBlocked)
	case model.UpgradeSnapshot:
		progress, takeErr := up.Snapshots.Take(ctx, u.Snapshot, snapshot.Upgrade)
		if err = takeErr; !progress.Done() {
			out.Wait(progress.WaitingFor)
		}
	case model.UpgradeTrial, model.UpgradeControlPlane:
		out = model.AwaitHealthy(c.Nodes.Where((*model.Node).Core))
	case model.UpgradeNodes:
		out, err = up.awaitNodes(ctx)
	default:
		err = fmt.Errorf("the upgrade is at the stage %q, which this Slipway lacks; run a newer one", u.Stage)
	}
	out.EndStep = true
	switch {
	case err != nil:
	case !out.Done():
		out.Label = fmt.Sprintf("the upgrade to %s (%s)", u.To, u.Stage)
	case u.Stage == model.UpgradeNodes:
		nextStage(c.State)
		out.Advance("the add-ons of " + u.To)
	default:
		nextStage(c.State)
		out.Advance(fmt.Sprintf("the upgrade to %s (%s)", u.To, u.Stage))
	}
	return out, err
}

// awaitNodes ends the last stage only if the cluster works on its new nodes, whether they were upgraded in place or replaced.
func (up Upgrader) awaitNodes(ctx context.Context) (model.Outcome, error) {
	c := up.Cluster
	out := model.AwaitSynced(c.Nodes)
	old := c.Nodes.First(func(n *model.Node) bool { return n.Joined() && !n.Lost() && n.Version != c.State.Upgrade.To })
	if old != nil {
		out.Wait(old.Name + " to be replaced by its pool")
	}
	change := up.Prober.Change()
	if change == nil {
		return out, nil
	}
	change.Pending = change.Pending || old != nil
	if !out.Done() {
		return out, nil
	}
	out, err := change.VerifyCluster(ctx)
	return out, ExplainFailure(c, err)
}
