package native

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

// leastFree is the room that a node must have left once it has the new programs.
const leastFree = 1 << 30

// upgrade goes on to the next stage once the present one is complete.
func (c *cluster) upgrade(ctx context.Context) (err error) {
	u, done := c.state.Upgrade, false
	switch u.Stage {
	case checking:
		done, err = c.checkUpgrade(ctx)
	case saving:
		var progress drivers.Progress
		if progress, err = c.snapshot(ctx, u.Snapshot, snapshot.Upgrade); !progress.Done() {
			c.wait(progress.WaitingFor)
		}
		done = progress.Done()
	case trial, commit:
		done = c.settled((*node).core) && c.coreHealthy()
	case nodes:
		old := c.where(func(n *node) bool { return n.joined() && !n.lost() && n.Version != u.To })
		if done = c.settled(anyNode) && len(old) == 0; len(old) > 0 {
			c.wait(old[0].Name + " to be replaced by its pool")
		}
		done, err = c.verifyWorkers(ctx, done, len(old) > 0)
	}
	switch stages := u.stages(); {
	case err != nil:
		return err
	case !done:
		c.progress.WaitingFor = fmt.Sprintf("the upgrade to %s (%s): %s", u.To, u.Stage, c.progress.WaitingFor)
	case u.Stage == nodes:
		c.state.Version, c.state.Upgrade = u.To, nil
		c.next("the add-ons of " + u.To)
	default:
		u.Stage, u.Stalled = stages[slices.Index(stages, u.Stage)+1], false
		c.next(fmt.Sprintf("the upgrade to %s (%s)", u.To, u.Stage))
	}
	return nil
}

// verifyWorkers ends an upgrade's last stage only if the cluster does its job on its new nodes, however they came about.
func (c *cluster) verifyWorkers(ctx context.Context, upgraded, replacing bool) (done bool, err error) {
	v, changing := c.verifier()
	if !changing {
		return upgraded, nil
	}
	v.Pending = v.Pending || replacing
	if !upgraded {
		return false, nil
	}
	if err := v.verifyChange(ctx); err != nil {
		return false, c.explainFailure(err)
	}
	return !v.Pending, nil
}

// coreHealthy is the gate between two stages.
func (c *cluster) coreHealthy() bool {
	for _, n := range c.nodes {
		if problem := n.problem(); n.core() && n.staying() && problem != "" {
			c.told.Blocked = true
			c.wait(fmt.Sprintf("%s to be healthy: %s", n.Name, problem))
			return false
		}
	}
	return true
}

// checkUpgrade waits for what may pass, and fails on what will not.
func (c *cluster) checkUpgrade(ctx context.Context) (passed bool, err error) {
	u := c.state.Upgrade
	if !c.settled(anyNode) {
		u.Stalled = c.told.Blocked
		return false, nil
	}
	staying := c.where((*node).staying)
	each(staying, func(n *node) {
		if n.status == nil {
			n.outcome.Err = c.ask(ctx, n)
		}
	})
	client, obstacle := c.upgradeObstacle(ctx, staying)
	if u.Stalled = obstacle != ""; u.Stalled {
		c.told.Blocked, c.progress = true, drivers.Wait(time.Second, obstacle)
		return false, nil
	}
	if err := c.refuseUpgrade(ctx, client); err != nil {
		return false, err
	}
	if clean, err := c.checkRemovedAPIs(ctx, client.Health()); !clean {
		u.Stalled = err == nil
		return false, err
	}
	return c.prefetch(ctx, staying)
}

func (c *cluster) upgradeObstacle(ctx context.Context, staying []*node) (workload.Client, string) {
	client, err := c.workload()
	if err == nil {
		_, err = client.Version(ctx)
	}
	if err != nil {
		return nil, "the API server: " + err.Error()
	}
	for _, n := range staying {
		registered, _ := client.Node(ctx, n.Name)
		switch {
		case n.status == nil:
			if !n.core() {
				c.explain(c.advisor().agentUnreachable(n, true))
			}
			return nil, n.Name + " to answer again, or its Machine to be deleted"
		case n.Maintenance:
			return nil, "`" + c.advisor().maintenance(n).Command + "`"
		case n.problem() != "":
			return nil, n.Name + " to be healthy: " + n.problem()
		case registered == nil || !workload.Ready(registered):
			return nil, "the Node " + n.Name + " to be Ready"
		case n.status.FreeBytes < leastFree:
			c.explain(c.advisor().diskFull(n.Name, "the upgrade", leastFree))
			return nil, fmt.Sprintf("%s to have %d MiB free in %s", n.Name, leastFree>>20, agentapi.DataDir)
		}
	}
	return client, ""
}

func (c *cluster) refuseUpgrade(ctx context.Context, client workload.Client) error {
	const kubeletSkew = 3
	to := c.state.Upgrade.To
	registered, err := client.Nodes(ctx)
	if err != nil {
		return fmt.Errorf("check the cluster before its upgrade: %w", err)
	}
	for _, other := range registered {
		if runs := other.Status.NodeInfo.KubeletVersion; runs != "" && minor(runs)+kubeletSkew < minor(to) {
			return drivers.InvalidConfig(fmt.Errorf("the Node %s runs %s, which is too old for an API server of %s", other.Name, runs, to))
		}
	}
	return nil
}

// prefetch puts the new release on every node, so that no step of the upgrade waits for a download.
func (c *cluster) prefetch(ctx context.Context, staying []*node) (done bool, err error) {
	to, blobs := c.state.Upgrade.To, map[*node][]string{}
	for _, n := range staying {
		manifest, err := c.pinRelease(n, to)
		var pins map[string]release.Pinned
		if err == nil {
			pins, err = c.supplyPins(n, c.askedPins(n))
		}
		if errors.Is(err, release.ErrPulling) {
			c.wait(fmt.Sprintf("Kubernetes %s: %v", to, err))
			return false, nil
		}
		if err != nil {
			return false, err
		}
		if !n.member.Budget.Replace {
			blobs[n] = nodeconfig.Build(c.planInput(), nodeconfig.Node{Roles: n.Roles, Release: manifest, Agent: n.Agent, Pins: pins}).Blobs()
		}
	}
	each(staying, func(n *node) {
		if done, err := c.upload(ctx, n, blobs[n]); err != nil {
			n.fail(err)
		} else if !done {
			n.wait("the programs of " + to + " to be copied")
		}
	})
	if i := slices.IndexFunc(staying, (*node).pending); i >= 0 {
		c.wait(staying[i].Name + " to get the programs of " + to)
		return false, nil
	}
	return true, nil
}

// explainFailure says what becomes of an upgrade in which a node has failed.
func (c *cluster) explainFailure(err error) error {
	switch u := c.state.Upgrade; {
	case u == nil || c.request.Fallback:
		return err
	case u.final():
		return fmt.Errorf("the upgrade to %s has stopped, and its last step is put back (%s): %w", u.To, c.wayBack(), err)
	default:
		return fmt.Errorf("the upgrade to %s is undone: %w", u.To, err)
	}
}
