package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/text/logcause"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	// crashLimit is how often in a row a process may end before that counts as a failure.
	crashLimit = 3
	// patience is how long a new node may take over its plan, and restartPatience how long one that was working may be down.
	patience        = 15 * time.Minute
	restartPatience = 5 * time.Minute
)

// harm is the failure of a plan that has taken a node down.
type harm struct{ error }

func (h harm) Unwrap() error { return h.error }

// harmed keeps the end of the log of the process that is down, which its rollback is about to write over.
func (n *node) harmed(ctx context.Context, process string, err error) error {
	return harm{&drivers.ProcessError{Err: err, Machine: n.Name, Process: process, Log: logcause.Excerpt(n.log(ctx, process))}}
}

// sendPlans sends at once the plans that restart nothing, and the others to the nodes whose turn it is.
func (c *cluster) sendPlans(ctx context.Context) error {
	rolling, blocked := c.nextToRoll(ctx)
	verifier, changing := c.verifier()
	if changing && len(rolling) > 0 && !verifier.measure(ctx, rolling) {
		rolling = nil
	}
	u := c.state.Upgrade
	// No kubelet may be newer than an API server, and one that joined now would soon be drained.
	restarts := len(rolling) > 0 && c.some(func(n *node) bool { return n.core() && n.disrupts() }) && (!changing || verifier.Step == "")
	workersWait := restarts || u != nil && u.Stage != nodes && !u.Stalled && !c.request.Fallback && blocked == ""
	c.state.Rolled = c.state.Rolled || len(rolling) > 0 && !c.request.Fallback
	var due []*node
	for _, n := range c.nodes {
		switch {
		case n.plan == nil:
		case n.disrupts() && !slices.Contains(rolling, n):
			n.wait("its turn")
		case n.Version == "" && !n.core() && workersWait:
			n.wait("the control plane to be updated")
		case n.disrupts() && c.drains(n) && n.Shape != restarting && n.status.NodeConfigHash != n.plan.Hash() && !c.drain(ctx, n):
		default:
			due = append(due, n)
		}
	}
	each(due, func(n *node) {
		if err := c.deliver(ctx, n); err != nil {
			n.fail(err)
		}
	})
	c.state.Serving = c.state.Serving || c.state.EtcdID != 0 && c.some(func(n *node) bool { return n.process(nodeconfig.APIServer).Healthy })
	for _, n := range due {
		if c.runsPlan(ctx, n) && (!changing || !n.disrupts() || verifier.verifyNode(ctx, n)) {
			c.confirm(n)
		}
	}
	for _, n := range rolling {
		switch harmed := n.harmedByPlan(); {
		case harmed && !c.request.Fallback && c.state.Version != "" && c.busy() == "":
			// The node goes back to the applied plan. Trying again would only take it down again.
			return drivers.InvalidConfig(fmt.Errorf("machine %s: %w", n.Name, n.outcome.Err))
		case harmed:
			return fmt.Errorf("machine %s: %w", n.Name, n.outcome.Err)
		case n.outcome.Err != nil:
			// A dropped connection is that machine's failure, and no reason to take the others back.
			c.wait(fmt.Sprintf("%s: %v", n.Name, n.outcome.Err))
		case n.Synced:
			c.hurry = true
			defer c.wait("the next machine's turn")
		default:
			n.outcome.Restarting = true
			c.wait(n.Name + ": " + n.outcome.WaitingFor)
		}
	}
	if blocked != "" {
		if c.wait(blocked); blocked == c.request.Hold && len(rolling) == 0 {
			c.held, c.progress.RetryAfter = true, 30*time.Second
		}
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
	if n.status.NodeConfigHash != n.plan.Hash() {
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
	if n.status.Error != "" && n.disrupts() {
		return harm{errors.New(n.status.Error)}
	} else if n.status.Error != "" {
		return errors.New(n.status.Error)
	}
	// A plan that was there before is not to blame for what is down.
	if n.joined() && !n.disrupts() && n.SentAt.IsZero() {
		return nil
	}
	// The server may have ended between sending the plan and storing that.
	if n.SentAt.IsZero() {
		n.SentAt = c.now
	}
	limit := patience
	if n.disrupts() {
		n.Shape, limit = restarting, restartPatience
	}
	if n.awaitsQuorum(c.nodes, c.now) {
		return nil
	}
	for _, process := range n.status.Processes {
		if process.Crashes >= crashLimit && !process.Healthy {
			return n.harmed(ctx, process.Name, fmt.Errorf("%s is crash-looping: %s", process.Name, n.exitCause(ctx, process)))
		}
	}
	if what := trouble(n.status); what != "" {
		if c.now.Sub(n.SentAt) > limit {
			err := fmt.Errorf("it has waited more than %s for %s", limit, what)
			if i := slices.IndexFunc(n.status.Processes, func(p agentapi.ProcessStatus) bool { return !p.Healthy && p.WaitingFor == "" }); i >= 0 {
				return n.harmed(ctx, n.status.Processes[i].Name, err)
			}
			return harm{err}
		}
		n.wait(cmp.Or(n.etcdWait, what))
	}
	return nil
}

// runsPlan reports whether a node runs its plan. A new node must also have registered, and a drained one be back in service.
func (c *cluster) runsPlan(ctx context.Context, n *node) bool {
	if n.pending() || n.leaving() {
		return false
	}
	if !n.joined() {
		var registered *corev1.Node
		client, err := c.workload()
		if err == nil {
			registered, err = client.Node(ctx, n.Name)
		}
		if err != nil {
			n.wait("its Node: " + err.Error())
			return false
		}
		if registered == nil {
			n.wait("its Node to register")
			return false
		}
	}
	if kubelet := kubeletVersion(n.pins, c.wantedVersions(n).Version); !n.Maintenance && !c.uncordon(ctx, n, kubelet) {
		// A pin may be wrong about its version.
		if c.repins(n, nodeconfig.Kubelet) && !n.SentAt.IsZero() && c.now.Sub(n.SentAt) > restartPatience {
			n.fail(harm{fmt.Errorf("it has waited more than %s for %s", restartPatience, n.outcome.WaitingFor)})
		}
		return false
	}
	return true
}

// confirm records a plan that works.
func (c *cluster) confirm(n *node) {
	runs := c.wantedVersions(n)
	n.Shape, n.Definitions, n.versions, n.Expires = n.shape, n.plan.Definitions(), runs, n.IssuedAt.Add(n.Lifetime)
	n.Synced, n.SentAt, n.Pins = true, time.Time{}, n.pins
	n.Runs = c.programVersions(n)
}
