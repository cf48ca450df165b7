package native

import (
	"context"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/bootstrap"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// askTimeout bounds a question to an agent, so that one dead host holds up no other.
const askTimeout = 10 * time.Second

// survey asks the nodes that may have work, and the etcd and control-plane machines, on which every decision rests.
func (c *cluster) survey(ctx context.Context) {
	missing := c.findMissingNodes(ctx)
	each(c.where(func(n *node) bool { return n.core() || !n.Synced && !n.leaving() && !n.member.Hold }), func(n *node) {
		// A node that has its plan and is down has no work to fail at.
		if err := c.ask(ctx, n); err != nil && !n.Synced && !n.leaving() && !n.member.Hold {
			n.fail(err)
		}
		if n.status != nil && n.status.NodeConfigHash == "" && n.member.Bootstrap != nil && !n.member.Hold && !n.leaving() {
			n.runBootstrap(ctx)
		}
	})
	for _, n := range missing {
		c.reregister(ctx, n)
	}
}

// runBootstrap reports a failure as the machine's own, which is tried again after its delay.
func (n *node) runBootstrap(ctx context.Context) {
	data := n.member.Bootstrap
	if n.booting = true; data.Data == nil {
		n.wait(fmt.Sprintf("the Secret %q of type %s", data.Secret, v1.SecretTypeBootstrap))
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 3*askTimeout)
	defer cancel()
	steps, err := bootstrap.Parse(data.Data)
	done := false
	if err == nil {
		done, err = n.agent.Bootstrap(ctx, agentapi.Bootstrap{Steps: steps, Timeout: data.Timeout})
		// An agent's error may quote a command and its output, which are as secret as the data.
		if err != nil && slices.ContainsFunc(steps, func(step agentapi.BootstrapStep) bool { return len(step.Command) > 0 }) {
			err = fmt.Errorf("a step has failed or timed out; see %s/bootstrap.log on the machine", agentapi.LogDir)
		}
	}
	if done {
		*n.status, err = n.agent.Status(ctx)
	}
	if n.booting = !done || err != nil; err != nil {
		n.fail(fmt.Errorf("the bootstrap data in Secret %q: %w", data.Secret, err))
	} else if n.booting {
		n.wait("its bootstrap data to run")
	}
}

// ask sets a node's status, and its view of etcd if it has one.
func (c *cluster) ask(ctx context.Context, n *node) error {
	if n.lost() {
		return nil
	}
	driver, err := c.Drivers.MachineDriver(n.member.Driver)
	if err != nil {
		return err
	}
	n.agent, err = agentdial.Open(driver, n.member.Machine, func(arch string) (drivers.AgentBinary, error) {
		if c.planning {
			return installNothing(arch)
		}
		agent, err := c.agentFor(arch)
		return drivers.AgentBinary{Path: c.Releases.Blobs().Path(agent.SHA256), SHA256: agent.SHA256}, err
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	status, err := n.agent.Status(ctx)
	if err != nil {
		return fmt.Errorf("reach its agent: %w", err)
	}
	n.status = &status
	if n.has(v1.RoleEtcd) && status.HasEtcdData && n.process(nodeconfig.Etcd).PID != 0 {
		// A member that does not answer counts as down. One of another etcd counts for nothing.
		view, err := n.agent.Etcd(ctx, agentapi.EtcdRequest{Action: agentapi.EtcdGetStatus})
		if err == nil && (view.ClusterID == c.state.EtcdID || c.state.EtcdID == 0 && n.member.ID == c.state.Founder) {
			n.etcd = &view
		}
	}
	return nil
}

// trouble says what keeps a node's processes from being well, or "".
func trouble(status *agentapi.Status) string {
	for _, process := range status.Processes {
		switch {
		case process.Healthy:
		case process.Problem != "" && process.Crashes > 0:
			return process.Name + " to stay up: " + process.Problem
		case process.WaitingFor != "":
			return process.Name + " to start after " + process.WaitingFor
		default:
			return process.Name + " to be ready"
		}
	}
	return status.WaitingFor
}

func (n *node) healthy() bool { return n.status != nil && n.status.Applied && trouble(n.status) == "" }
