package builder

import (
	"cmp"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/native/agents"
	"slipway.dev/slipway/internal/drivers/native/model"
)

// Binaries says which builds a node config names. Its methods may return release.ErrPulling while a download is in progress.
type Binaries interface {
	// Release returns a build of a Kubernetes version. local is true for a host on the server's own machine.
	Release(version, arch string, local bool) (*release.Manifest, error)
	Pin(pin release.Pin, arch string) (release.Pinned, error)
	// Agent returns the SHA-256 of an agent version.
	Agent(version, arch string) (string, error)
	// KeepAgent is called before a node's agent is replaced, so that a rollback can send it again.
	KeepAgent(n *model.Node) error
}

// Downloaded are the binaries in the release cache, which downloads what it lacks.
type Downloaded struct {
	Releases *release.Supplier
	Agents   *agents.Client
	Cluster  *model.Cluster
}

// Release implements Binaries.
func (d Downloaded) Release(version, arch string, local bool) (*release.Manifest, error) {
	return d.Releases.Supply(version, arch, local)
}

// Pin implements Binaries.
func (d Downloaded) Pin(pin release.Pin, arch string) (release.Pinned, error) {
	return d.Releases.SupplyPin(pin, arch, d.Cluster.Request.Cluster.String(), d.Cluster.Route().Configure)
}

// Agent implements Binaries.
func (d Downloaded) Agent(version, arch string) (string, error) {
	agent, err := d.Agents.AgentBinary(version, arch)
	return agent.SHA256, err
}

// KeepAgent implements Binaries.
func (d Downloaded) KeepAgent(n *model.Node) error { return d.Agents.CacheAgentOf(n) }

// Placeholders download nothing. They stand in for every binary that is not in a cached release, so that it counts as new.
type Placeholders struct {
	// Cache may be nil.
	Cache *release.Supplier
}

// Release implements Binaries.
func (p Placeholders) Release(version, arch string, _ bool) (*release.Manifest, error) {
	var cached *release.Manifest
	if p.Cache != nil {
		cached, _ = p.Cache.Get(version, arch)
	}
	return cmp.Or(cached, release.Placeholder(version, arch)), nil
}

// Pin implements Binaries.
func (Placeholders) Pin(pin release.Pin, _ string) (release.Pinned, error) {
	return pin.Placeholder(), nil
}

// Agent implements Binaries.
func (Placeholders) Agent(version, _ string) (string, error) { return model.Digest(version), nil }

// KeepAgent implements Binaries.
func (Placeholders) KeepAgent(*model.Node) error { return nil }
