package agents

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

// holder is a node that has a build of an agent version.
type holder struct {
	member                drivers.Member
	version, arch, digest string
}

var errNoAgent = errors.New("it has no agent")

func installNothing(string) (drivers.AgentBinary, error) { return drivers.AgentBinary{}, errNoAgent }

// findHolders copies what AgentBinary needs, because dials call that while the nodes change.
func findHolders(c *model.Cluster) (holders []holder) {
	for _, n := range c.Nodes {
		if n.Facts == nil || !n.Joined() || n.Lost() {
			continue
		}
		if n.Agent != "" {
			holders = append(holders, holder{n.Member, n.LockedAgent, n.Facts.Arch, n.Agent})
		}
		if n.PreviousAgent != "" {
			holders = append(holders, holder{n.Member, n.PreviousAgent, n.Facts.Arch, n.Runs.AgentSHA256})
		}
	}
	return holders
}

// AgentBinary returns an agent version for an architecture. The cache of a server that has taken a cluster over,
// or has lost its disk, lacks it. It is then fetched from a node, between steps.
func (a *Client) AgentBinary(version, arch string) (release.Agent, error) {
	releases, fetches := a.pool.Releases, &a.pool.fetches
	agent, absent := releases.Agent(version, arch)
	if !errors.Is(absent, release.ErrNotCached) {
		return agent, absent
	}
	holders := slices.DeleteFunc(slices.Clone(a.holders), func(h holder) bool { return h.version != version || h.arch != arch })
	absent = fmt.Errorf("%w, or set spec.agentVersion to the server's version", absent)
	if len(holders) == 0 {
		return agent, absent
	}
	if agent, err := releases.Agent(holders[0].digest, arch); err == nil {
		return agent, nil
	}
	job := a.cluster.Request.Cluster.String() + version + arch
	fetches.Start(job, func() error {
		err := a.pool.fetchAgent(holders)
		if err == nil {
			// The next call finds it in the cache.
			fetches.Forget(job)
		}
		return err
	})
	switch err, ended := fetches.Collect(job, 0); {
	case !ended:
		return agent, drivers.RetryAfter(time.Second, fmt.Errorf("the cluster's agent: %w from a node", release.ErrPulling))
	case err != nil:
		return agent, fmt.Errorf("%w; no node has handed it over: %w", absent, err)
	}
	return releases.Agent(holders[0].digest, arch)
}

// CacheAgentOf copies the agent that a node runs into the cache, if that lacks it: a node deletes its old agent once it has a new one.
// It returns a RetryAfterError while the copy runs. A failed copy is no error, because a faulty agent must be replaceable.
func (a *Client) CacheAgentOf(n *model.Node) error {
	if a.pool.Releases.Blobs().Has(n.Agent) {
		return nil
	}
	source := holder{n.Member, n.LockedAgent, n.Facts.Arch, n.Agent}
	job := a.cluster.Request.Cluster.String() + source.digest
	a.pool.fetches.Start(job, func() error { return a.pool.fetchAgent([]holder{source}) })
	if _, ended := a.pool.fetches.Collect(job, 0); !ended {
		return drivers.RetryAfter(time.Second, fmt.Errorf("the cluster's previous agent: %w from a node", release.ErrPulling))
	}
	return nil
}

func (p *Pool) fetchAgent(holders []holder) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), uploadLimit)
	defer cancel()
	for _, h := range holders {
		if err = p.fetchAgentFrom(ctx, h); err == nil {
			return nil
		}
		err = fmt.Errorf("machine %s: %w", h.member.Name, err)
	}
	return err
}

func (p *Pool) fetchAgentFrom(ctx context.Context, h holder) error {
	driver, err := p.Drivers.MachineDriver(h.member.Driver)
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
	return reader.ReadProgram(ctx, func(binary io.Reader) error { return p.Releases.ReceiveAgent(binary, h.digest) })
}
