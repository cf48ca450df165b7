package native

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/agent/agentdial"
	"slipway.dev/slipway/internal/nodeplan"
	"slipway.dev/slipway/internal/release"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	// crashLimit is how often in a row a process may end before that counts as a failure.
	crashLimit = 3
	// patience is how long a node may take over a plan.
	patience = 15 * time.Minute
)

var errCrashing = errors.New("keeps ending")

// makePlans works out the plan of each node that has answered and may have work.
func (c *cluster) makePlans() error {
	input := c.planInput()
	for _, n := range c.nodes {
		retiring := n.leaving() && n.process(nodeplan.APIServer).PID != 0 && c.refuseToStop(n) == ""
		if n.status == nil || n.booting || n.member.Hold || n.outcome.Err != nil || (n.Synced || n.leaving()) && !retiring {
			continue
		}
		if n.Facts == nil {
			n.Facts, n.IssuedAt = &n.status.Facts, c.now
		}
		switch err := c.pinPrograms(n); {
		case errors.Is(err, release.ErrPulling):
			n.wait(fmt.Sprintf("Kubernetes %s: %v", c.request.Config.Version, err))
			if n.joined() || !c.state.Serving {
				c.wait(n.outcome.WaitingFor)
			}
			continue
		case err != nil && n.joined(), err != nil && !c.state.Serving:
			return err
		case err != nil:
			n.fail(err)
			continue
		}
		switch {
		case n.has(v1.RoleEtcd) && n.EtcdPeers == "":
			continue
		case n.EtcdVoted && !n.status.HasEtcdData:
			n.fail(errors.New("its etcd data is gone, and an empty member must not take its place; delete the Machine, or restore the cluster if it was the only one"))
			continue
		}
		wanted := nodeplan.Node{
			ID: n.member.ID, Name: n.Name, ProviderID: n.member.ProviderID, Address: n.Address, Roles: n.Roles, Taints: n.member.Taints,
			Facts: *n.Facts, Release: c.state.Releases[n.Release], Agent: n.Agent, IssuedAt: n.IssuedAt,
			EtcdPeers: n.EtcdPeers, Founder: n.member.ID == c.state.Founder, Retiring: retiring,
		}
		for _, address := range n.member.Addresses {
			if address.Type != corev1.NodeHostName {
				wanted.OtherNames = append(wanted.OtherNames, address.Address)
			}
		}
		n.plan = new(nodeplan.Build(input, wanted))
	}
	return nil
}

// pinPrograms ties a node to one build of its release and agent. A cache that is filled anew restarts nothing.
func (c *cluster) pinPrograms(n *node) (err error) {
	driver, err := c.Drivers.MachineDriver(n.member.Driver)
	if err != nil {
		return err
	}
	_, modelled := driver.(agentdial.Modeller)
	version, pin := c.request.Config.Version, c.request.Config.Pins[pinAgent]
	if pinned := c.state.Releases[n.Release]; pinned == nil || pinned.Version != version {
		manifest := release.Imagined(version, n.Facts.Arch)
		if !modelled {
			if manifest, err = c.Releases.Supply(version, n.Facts.Arch, driver.Info().Local); err != nil {
				return err
			}
		}
		n.Release = digest(manifest)
		c.state.Releases[n.Release] = manifest
	}
	if n.AgentPin != pin || n.Agent == "" {
		agent := release.Agent{SHA256: digest(pin)}
		if !modelled {
			if agent, err = c.Releases.Agent(pin, n.Facts.Arch); err != nil {
				return err
			}
		}
		n.AgentPin, n.Agent = pin, agent.SHA256
	}
	return nil
}

// sendPlans sends at once the plans that restart nothing, and the others to one node at a time.
func (c *cluster) sendPlans(ctx context.Context) error {
	rolling, blocked := c.nextToRoll()
	coreRolls := c.some(func(n *node) bool { return n.core() && n.disrupts() })
	var due []*node
	for _, n := range c.nodes {
		switch {
		case n.plan == nil:
		case n.disrupts() && n != rolling:
			n.wait("its turn")
		case !n.joined() && !n.core() && coreRolls:
			// No kubelet may be newer than an API server.
			n.wait("the control plane to be updated")
		default:
			due = append(due, n)
		}
	}
	each(due, func(n *node) {
		if err := c.deliver(ctx, n); err != nil {
			n.fail(err)
		}
	})
	c.state.Serving = c.state.Serving || c.state.EtcdID != 0 && c.some(func(n *node) bool { return n.process(nodeplan.APIServer).Healthy })
	for _, n := range due {
		c.confirm(ctx, n)
	}
	switch {
	case blocked != "":
		c.wait(blocked)
	case rolling != nil && errors.Is(rolling.outcome.Err, errCrashing) && !c.request.Fallback && c.state.Version != "":
		// The node goes back to the applied plan. Trying again would only take it down again.
		return drivers.InvalidConfig(fmt.Errorf("machine %s: %w", rolling.Name, rolling.outcome.Err))
	case rolling != nil && rolling.outcome.Err != nil:
		return fmt.Errorf("machine %s: %w", rolling.Name, rolling.outcome.Err)
	case rolling != nil && rolling.Synced:
		c.hurry = true
		c.wait("the next machine's turn")
	case rolling != nil:
		rolling.outcome.Restarting = true
		c.wait(rolling.Name + ": " + rolling.outcome.WaitingFor)
	}
	return c.awaitFirstServer()
}

// awaitFirstServer makes the failure of a new cluster's first machines the cluster's own.
func (c *cluster) awaitFirstServer() error {
	if c.state.Serving {
		return nil
	}
	for _, n := range c.where(func(n *node) bool {
		return !n.leaving() && n.core() && (n.member.ID == c.state.Founder || !n.has(v1.RoleEtcd))
	}) {
		if n.outcome.Err != nil {
			return fmt.Errorf("machine %s: %w", n.Name, n.outcome.Err)
		}
		if n.outcome.WaitingFor != "" {
			c.wait(n.Name + ": " + n.outcome.WaitingFor)
		}
	}
	c.wait("the first API server")
	return nil
}

// deliver sends a node its plan unless it has it, and says how it is getting on.
func (c *cluster) deliver(ctx context.Context, n *node) error {
	if n.status.PlanHash != n.plan.Hash() {
		if done, err := c.upload(ctx, n, n.plan.Blobs()); !done {
			n.wait("its programs to be copied")
			return err
		}
		plan, err := n.plan.Issue(n.status.Identities, c.now)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, 3*askTimeout)
		defer cancel()
		if err := n.agent.Apply(ctx, plan); err != nil {
			return fmt.Errorf("send it its plan: %w", err)
		}
		if n.SentAt = c.now; n.disrupts() {
			n.Shape = restarting
		}
		n.wait("its plan to be applied")
		return nil
	}
	if n.status.Error != "" {
		return errors.New(n.status.Error)
	}
	// A plan that was there before is not to blame for what is down.
	if n.joined() && !n.disrupts() && n.SentAt.IsZero() {
		return nil
	}
	for _, process := range n.status.Processes {
		if process.Crashes >= crashLimit && !process.Healthy {
			return fmt.Errorf("%s %w: %s", process.Name, errCrashing, process.Problem)
		}
	}
	if what := trouble(n.status); what != "" {
		if !n.SentAt.IsZero() && c.now.Sub(n.SentAt) > patience {
			return fmt.Errorf("it has waited more than %s for %s", patience, what)
		}
		if n.etcdWait != "" {
			what = n.etcdWait
		}
		n.wait(what)
	}
	return nil
}

// confirm records a plan that works. A new node must also have registered.
func (c *cluster) confirm(ctx context.Context, n *node) {
	if n.pending() || n.leaving() {
		return
	}
	if !n.joined() {
		var registered *corev1.Node
		client, err := c.workload()
		if err == nil {
			registered, err = client.Node(ctx, n.Name)
		}
		if err != nil {
			n.wait("its Node: " + err.Error())
			return
		}
		if registered == nil {
			n.wait("its Node to register")
			return
		}
	}
	n.Shape, n.Version, n.Synced, n.SentAt = n.plan.Shape(), c.request.Config.Version, true, time.Time{}
}
