package native

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

// The cache of a server that has taken a cluster over, or has started anew, lacks what the cluster is pinned to.

// holder is a node that runs the cluster's pinned agent.
type holder struct {
	member       drivers.Member
	arch, digest string
}

var errNoAgent = errors.New("it has no agent")

func installNothing(string) (drivers.AgentBinary, error) { return drivers.AgentBinary{}, errNoAgent }

// findHolders copies what agentFor needs, since dials call that while the nodes change.
func (c *cluster) findHolders() {
	for _, n := range c.nodes {
		if n.Facts != nil && n.Agent != "" && n.AgentPin == c.request.Config.Pins[pinAgent] && n.joined() && !n.lost() {
			c.holders = append(c.holders, holder{n.member, n.Facts.Arch, n.Agent})
		}
	}
}

// agentFor returns the pinned agent for an architecture. What the cache lacks is fetched from a node, between steps.
func (c *cluster) agentFor(arch string) (release.Agent, error) {
	agent, absent := c.Releases.Agent(c.request.Config.Pins[pinAgent], arch)
	if !errors.Is(absent, release.ErrNotCached) {
		return agent, absent
	}
	holders := slices.DeleteFunc(slices.Clone(c.holders), func(h holder) bool { return h.arch != arch })
	absent = fmt.Errorf("%w, or set spec.agentVersion to the server's version", absent)
	if len(holders) == 0 {
		return agent, absent
	}
	if agent, err := c.Releases.Agent(holders[0].digest, arch); err == nil {
		return agent, nil
	}
	job := "agent " + c.request.Cluster.String() + arch
	found, running := c.jobs.LoadOrStore(job, make(chan error, 1))
	outcome := found.(chan error)
	if !running {
		go func() {
			err := c.fetchAgent(holders)
			if outcome <- err; err == nil {
				c.jobs.Delete(job)
			}
			expire(&c.jobs, job, outcome)
		}()
	}
	select {
	case err := <-outcome:
		if c.jobs.Delete(job); err != nil {
			return agent, fmt.Errorf("%w; no node has handed it over: %w", absent, err)
		}
		return c.Releases.Agent(holders[0].digest, arch)
	default:
		return agent, drivers.RetryAfter(time.Second, fmt.Errorf("the cluster's agent: %w from a node", release.ErrPulling))
	}
}

func (e *engine) fetchAgent(holders []holder) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), uploadLimit)
	defer cancel()
	for _, h := range holders {
		if err = e.fetchAgentFrom(ctx, h); err == nil {
			return nil
		}
		err = fmt.Errorf("machine %s: %w", h.member.Name, err)
	}
	return err
}

func (e *engine) fetchAgentFrom(ctx context.Context, h holder) error {
	driver, err := e.Drivers.MachineDriver(h.member.Driver)
	if err != nil {
		return err
	}
	agent, err := agentdial.Open(driver, h.member.Machine, installNothing)
	if err != nil {
		return err
	}
	reader, ok := agent.(agentapi.ProgramReader)
	if !ok {
		return errors.ErrUnsupported
	}
	return reader.ReadProgram(ctx, func(program io.Reader) error { return e.Releases.ReceiveAgent(program, h.digest) })
}

// refill has the cache get a node's releases, pins and agent again. Its error is a wait while that goes on.
func (c *cluster) refill(n *node, missing []string) error {
	driver, _, err := c.driverOf(n)
	if err != nil {
		return err
	}
	var outcomes []error
	for _, version := range slices.Sorted(maps.Keys(n.Releases)) {
		manifest := c.state.Releases[n.Releases[version]]
		if manifest == nil || slices.ContainsFunc(missing, manifest.Has) {
			_, err := c.Releases.Supply(version, n.Facts.Arch, driver.Local)
			outcomes = append(outcomes, err)
		}
	}
	for program, pin := range c.askedPins(n) {
		if n.Pins[program].SHA256 == pin.SHA256 && slices.ContainsFunc(missing, n.Pins[program].Has) {
			_, err := c.Releases.SupplyPin(pin, n.Facts.Arch, c.request.Cluster.String(), c.route().Configure)
			outcomes = append(outcomes, err)
		}
	}
	if slices.Contains(missing, n.Agent) {
		_, err := c.agentFor(n.Facts.Arch)
		outcomes = append(outcomes, err)
	}
	var pulling error
	for _, err := range outcomes {
		if errors.Is(err, release.ErrPulling) {
			pulling = drivers.RetryAfter(time.Second, err)
		} else if err != nil {
			return err
		}
	}
	return pulling
}
