package native

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// makePlans works out the plan of each node that has answered and may have work.
func (c *cluster) makePlans() error {
	input := c.planInput()
	for _, n := range c.nodes {
		retiring := n.leaving() && n.mustSignOff() && !c.refuseToStop(n).exists()
		if n.status == nil || n.booting || n.member.Hold || n.outcome.Err != nil || (n.Synced || n.leaving()) && !retiring {
			continue
		}
		c.meet(n)
		plan, err := c.build(input, n, retiring)
		if err == nil {
			err = c.refuseFiles(n, plan)
		}
		switch {
		case err != nil && retiring:
			// It then leaves without that plan.
			n.outcome = drivers.MemberResult{Err: err}
		case errors.Is(err, release.ErrPulling):
			n.wait(fmt.Sprintf("Kubernetes %s: %v", c.request.Config.Version, err))
			if n.joined() || !c.state.Serving {
				c.wait(n.outcome.WaitingFor)
			}
		case err != nil && n.joined(), err != nil && !c.state.Serving:
			return err
		case err != nil:
			n.fail(err)
		case n.has(v1.RoleEtcd) && n.EtcdPeers == "":
		case n.EtcdVoted && !n.status.HasEtcdData:
			n.fail(errors.New("its etcd data is gone, and an empty member must not take its place; the machine must be replaced, or the cluster restored if etcd has no quorum"))
		default:
			n.plan, n.shape = &plan, plan.Shape()
		}
	}
	return nil
}

// meet fixes, for a node that has answered, what its plans depend on.
func (c *cluster) meet(n *node) {
	if n.Facts == nil {
		n.Facts, n.IssuedAt, n.Lifetime = &n.status.Facts, c.now, c.lifetime()
	}
}

// build is the one place where a node's plan comes from, for the real run and for Plan.
func (c *cluster) build(input nodeconfig.Cluster, n *node, retiring bool) (plan nodeconfig.Config, err error) {
	runs := c.wantedVersions(n)
	wanted := nodeconfig.Node{
		ID: n.member.ID, Name: n.Name, ProviderID: c.providerID(n), Group: n.member.Group, Address: n.Address, Roles: n.Roles, Taints: n.member.Taints,
		Facts: *n.Facts, Emulated: runs.Emulated, IssuedAt: n.IssuedAt, Lifetime: n.Lifetime, Snapshots: c.snapshotSettings(n, runs),
		EtcdPeers: n.EtcdPeers, Founder: n.member.ID == c.state.Founder, Retiring: retiring, Running: n.Definitions, KubeletRestarts: n.KubeletRestarts,
	}
	needed := []string{runs.Version, cmp.Or(runs.Server, runs.Version), runs.Version}
	if u := c.state.Upgrade; u != nil && u.Stage == nodes {
		needed[2] = map[bool]string{true: u.From, false: u.To}[runs.Version == u.To]
	}
	for i, to := range []**release.Manifest{&wanted.Release, &wanted.ServerRelease, &wanted.OtherRelease} {
		if *to, err = c.pinRelease(n, needed[i]); err != nil {
			return plan, err
		}
	}
	if c.state.Upgrade == nil && runs == n.versions {
		maps.DeleteFunc(n.Releases, func(version, _ string) bool { return !slices.Contains(needed, version) })
	}
	if wanted.Agent, err = c.pinAgent(n); err != nil {
		return plan, err
	}
	if wanted.Pins, err = c.supplyPins(n, c.wantedPins(n)); err != nil {
		return plan, err
	}
	for _, address := range n.member.Addresses {
		if address.Type != corev1.NodeHostName {
			wanted.OtherNames = append(wanted.OtherNames, address.Address)
		}
	}
	if plan, n.pins = nodeconfig.Build(input, wanted), wanted.Pins; plan.Refusal() != nil {
		return plan, drivers.InvalidConfig(fmt.Errorf("machine %s: %w", n.Name, plan.Refusal()))
	}
	return plan, nil
}

// driverOf also reports whether the node is a model, which needs no real programs.
func (c *cluster) driverOf(n *node) (info drivers.Info, modelled bool, err error) {
	driver, err := c.Drivers.MachineDriver(n.member.Driver)
	if err != nil {
		return info, false, err
	}
	_, modelled = driver.(agentdial.Modeller)
	return driver.Info(), modelled, nil
}

// pinRelease ties a node to one build of a version. A cache that is filled anew restarts nothing.
func (c *cluster) pinRelease(n *node, version string) (*release.Manifest, error) {
	if pinned := c.state.Releases[n.Releases[version]]; pinned != nil {
		return pinned, nil
	}
	driver, modelled, err := c.driverOf(n)
	manifest := release.Imagined(version, n.Facts.Arch)
	switch {
	case err != nil || modelled:
	case !c.planning:
		manifest, err = c.Releases.Supply(version, n.Facts.Arch, driver.Local)
	case c.Releases != nil:
		// A plan downloads nothing, and takes every program of a release that is not at hand for new.
		cached, _ := c.Releases.Get(version, n.Facts.Arch)
		manifest = cmp.Or(cached, manifest)
	}
	if err != nil {
		return nil, err
	}
	if n.Releases == nil {
		n.Releases = map[string]string{}
	}
	n.Releases[version] = digest(manifest)
	c.state.Releases[n.Releases[version]] = manifest
	return manifest, nil
}

func (c *cluster) pinAgent(n *node) (string, error) {
	pin := c.request.Config.Pins[pinAgent]
	if n.AgentPin == pin && n.Agent != "" {
		return n.Agent, nil
	}
	_, modelled, err := c.driverOf(n)
	agent := release.Agent{SHA256: digest(pin)}
	if err == nil && !modelled && !c.planning {
		agent, err = c.agentFor(n.Facts.Arch)
	}
	if err == nil {
		n.AgentPin, n.Agent = pin, agent.SHA256
	}
	return n.Agent, err
}
