// Package maintenance takes one node out of service, reboots it, and returns it to service.
package maintenance

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/drivers/native/roll"
	"slipway.dev/slipway/internal/drivers/native/workers"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// subject returns the machine that the step's operation names.
func subject(c *model.Cluster) (*model.Node, error) {
	n := c.Nodes.First(func(n *model.Node) bool { return n.Name == c.Operation.Machine && n.Staying() })
	if n == nil {
		return nil, drivers.InvalidConfig(fmt.Errorf("%s is no machine that has joined this cluster and stays", c.Operation.Machine))
	}
	return n, nil
}

// Run takes a node out of service, and for a reboot also through that and back.
func Run(ctx context.Context, c *model.Cluster, api model.API, client *agents.Client) (model.Outcome, error) {
	n, err := subject(c)
	if err != nil {
		return model.Outcome{}, err
	}
	n.ForReboot = c.Operation.Type == v1.OperationReboot
	drained, out := takeOut(ctx, c, api, n)
	switch {
	case !drained:
	case c.Operation.Type == v1.OperationMaintain:
		c.State.Finish(c.Operation.ID)
	default:
		out, err = reboot(ctx, c, api, client, n)
	}
	if n.Pending() {
		out.Wait(n.Name + ": " + n.Result.WaitingFor)
	}
	return out, err
}

// takeOut marks a node as in maintenance once the cluster can do without it, and drains it from the next step on.
func takeOut(ctx context.Context, c *model.Cluster, api model.API, n *model.Node) (drained bool, out model.Outcome) {
	if !n.Maintenance {
		if refusal := roll.RefuseDrain(ctx, c, api, n); refusal.Exists() {
			out.WaitInstead(time.Second, out.Report(refusal))
			return false, out
		}
		n.Maintenance = true
		out.Advance(n.Name + " to be drained")
		return false, out
	}
	if n.Rebooting != "" {
		return true, out
	}
	obstacle := workers.Drain(ctx, api, n, c.Now)
	if obstacle.Exists() {
		n.Wait(out.Report(obstacle))
	}
	return !obstacle.Exists(), out
}

// reboot stores the node's boot ID before it asks for the reboot, so that the node reboots only once.
func reboot(ctx context.Context, c *model.Cluster, api model.API, client *agents.Client, n *model.Node) (out model.Outcome, err error) {
	answers := client.Ask(ctx, n) == nil
	switch {
	case !answers:
		out.WaitInstead(2*time.Second, n.Name+" to answer")
	case n.Rebooting == "":
		n.Rebooting = n.Status.BootID
		out.Advance(n.Name + " to reboot")
	case n.Rebooting == n.Status.BootID:
		out.WaitInstead(3*time.Second, n.Name+" to reboot")
		return out, n.Conn.Reboot(ctx, n.Rebooting)
	case !n.Healthy():
		n.Wait(cmp.Or(model.Trouble(n.Status), "its node config to be applied"))
	default:
		return Resume(ctx, c, api)
	}
	return out, nil
}

// Resume returns a node to service. It touches nothing else, so it may come between the steps of other work.
func Resume(ctx context.Context, c *model.Cluster, api model.API) (out model.Outcome, err error) {
	n, err := subject(c)
	if err != nil {
		return out, err
	}
	if !workers.Uncordon(ctx, api, n, model.KubeletVersion(n.Pins, n.Version)) {
		out.Wait(n.Name + ": " + n.Result.WaitingFor)
		return out, nil
	}
	n.Maintenance, n.ForReboot, n.Rebooting = false, false, ""
	c.State.Finish(c.Operation.ID)
	return out, nil
}
