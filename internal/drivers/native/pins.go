package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// firstEtcd is the etcd inside the agents that do not say which they have.
const firstEtcd = "v3.7.4"

func withV(version string) string { return "v" + strings.TrimPrefix(version, "v") }

// askedPins are, by program, the pins that the configuration has for a node.
func (c *cluster) askedPins(n *node) map[string]release.Pin {
	asked := map[string]release.Pin{}
	for program, pin := range nodeconfig.Pins(c.request.Config, n.member.Group, n.Roles) {
		download := pin.Download
		if i := slices.IndexFunc(pin.Architectures, func(a v1.ArchitectureDownload) bool { return n.Facts != nil && a.Name == n.Facts.Arch }); i >= 0 {
			download = pin.Architectures[i].Download
		}
		asked[program] = release.Pin{Program: program, Version: withV(pin.Version), URL: download.URL, SHA256: strings.ToLower(download.SHA256)}
	}
	return asked
}

// wantedPins says which pins a node is to run now. In an upgrade a program keeps
// what it has until its stage has come, so that a pin changed with the version takes that same path.
func (c *cluster) wantedPins(n *node) map[string]release.Pin {
	u, runs, wanted := c.state.Upgrade, c.wantedVersions(n), c.askedPins(n)
	stage := map[string]string{
		nodeconfig.APIServer: runs.Server, nodeconfig.ControllerManager: runs.Server, nodeconfig.Scheduler: runs.Server, nodeconfig.Kubelet: runs.Version, nodeconfig.KubeProxy: runs.Version,
	}
	maps.DeleteFunc(wanted, func(program string, pin release.Pin) bool {
		return nodeconfig.RefuseSkew(program, pin.Version, stage[program]) != ""
	})
	if u == nil || n.Version == "" {
		return wanted
	}
	stays := func(program string) bool {
		// The DNS image is named for the configuration's pin, and nothing runs from it until the upgrade is over.
		return program != nodeconfig.CoreDNS && (c.request.Fallback || u.Stage == checking || u.Stage == saving || stage[program] != "" && stage[program] != u.To)
	}
	maps.DeleteFunc(wanted, func(program string, _ release.Pin) bool { return stays(program) })
	for program, pin := range n.Pins {
		if stays(program) {
			wanted[program] = release.Pin{Program: program, Version: pin.Version, SHA256: pin.SHA256}
		}
	}
	return wanted
}

// repins is true if a node is to run another build of a program than it does, for a pin that comes, goes or changes.
func (c *cluster) repins(n *node, program string) bool {
	return n.joined() && c.wantedPins(n)[program].SHA256 != n.Pins[program].SHA256
}

// supplyPins starts all the downloads that are needed, and has none for what the node runs.
func (c *cluster) supplyPins(n *node, wanted map[string]release.Pin) (pins map[string]release.Pinned, err error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	_, modelled, err := c.driverOf(n)
	if err != nil {
		return nil, err
	}
	pins = map[string]release.Pinned{}
	for _, program := range slices.Sorted(maps.Keys(wanted)) {
		pin, pinned := wanted[program], n.Pins[program]
		var failure error
		switch pinned.Version = pin.Version; {
		case pinned.SHA256 == pin.SHA256:
		case modelled || c.planning:
			pinned = pin.Imagined()
		default:
			pinned, failure = c.Releases.SupplyPin(pin, n.Facts.Arch, c.request.Cluster.String(), c.route().Configure)
		}
		if pins[program] = pinned; failure != nil && (err == nil || errors.Is(err, release.ErrPulling)) {
			err = fmt.Errorf("the pinned %s %s: %w", program, pin.Version, failure)
		}
	}
	if errors.Is(err, release.ErrBadPin) {
		err = drivers.InvalidConfig(err)
	}
	return pins, err
}

// kubeletVersion is what the version of a node's Node starts with.
func kubeletVersion(pins map[string]release.Pinned, otherwise string) string {
	if pinned, err := version.ParseSemantic(pins[nodeconfig.Kubelet].Version); err == nil {
		return fmt.Sprintf("v%d.%d.%d", pinned.Major(), pinned.Minor(), pinned.Patch())
	}
	return otherwise
}

// clusterVersion is the version that an API server has given, unless that may be a pin's.
// The cluster's own is what upgrades start from, and what a restore puts into the spec.
func (c *cluster) clusterVersion(given string) string {
	for _, n := range c.serving(v1.RoleControlPlane) {
		if _, pinned := n.Pins[nodeconfig.APIServer]; pinned {
			return n.Server
		}
	}
	return given
}

// drainsForPin is true if a worker gets another kubelet, and its pods have somewhere to go.
func (c *cluster) drainsForPin(n *node) bool {
	return !c.request.Fallback && n.has(v1.RoleWorker) && !n.member.Budget.NoDrain && c.repins(n, nodeconfig.Kubelet) &&
		c.some(func(other *node) bool { return other != n && other.has(v1.RoleWorker) && other.staying() })
}

// safeguard is the snapshot that is taken before another build of etcd touches the data.
type safeguard struct {
	Snapshot string `json:"snapshot"`
	Taken    bool   `json:"taken,omitempty"`
}

// decideSafeguard leaves the snapshot to an upgrade, if there is one.
func (c *cluster) decideSafeguard() {
	s := c.state
	switch due := c.some(func(n *node) bool { return n.staying() && c.repins(n, nodeconfig.Etcd) }); {
	case !due || c.request.Fallback || s.Upgrade != nil || s.Restore != nil || s.Version == "":
		s.Safeguard = nil
	case s.Safeguard == nil:
		s.Safeguard = &safeguard{Snapshot: snapshot.NewName(c.request.Cluster.Name+"-before-etcd", c.now)}
	}
}

// takeSafeguard reports whether plans may be sent. An etcd with no quorum is not waited for: the new build may be its cure.
func (c *cluster) takeSafeguard(ctx context.Context) (proceed bool, err error) {
	guard := c.state.Safeguard
	if guard == nil || guard.Taken || c.request.Hold != "" || !c.some(func(n *node) bool { return n.has(v1.RoleEtcd) && n.disrupts() }) {
		return true, nil
	}
	if c.etcd == nil {
		// A member is healthy only with a quorum, so then it is the question that has gone unanswered.
		quorate := c.some(func(n *node) bool { return n.status != nil && n.process(nodeconfig.Etcd).Healthy })
		if quorate {
			c.wait("etcd to answer")
		}
		return !quorate, nil
	}
	progress, err := c.snapshot(ctx, guard.Snapshot, snapshot.Upgrade)
	if guard.Taken = progress.Done() && err == nil; !guard.Taken {
		c.wait(progress.WaitingFor)
	}
	return guard.Taken, err
}

// programVersions describes the plan that has just worked on a node.
func (c *cluster) programVersions(n *node) v1.MachineVersions {
	of := func(program, otherwise string) string {
		if n.Definitions[program] == "" {
			return ""
		}
		return cmp.Or(n.Pins[program].Version, otherwise)
	}
	runs := v1.MachineVersions{
		Release: n.Version, Agent: n.AgentPin, AgentSHA256: n.Agent, Runc: of(nodeconfig.Runc, ""),
		APIServer: of(nodeconfig.APIServer, n.Server), ControllerManager: of(nodeconfig.ControllerManager, n.Server), Scheduler: of(nodeconfig.Scheduler, n.Server),
		Etcd:    of(nodeconfig.Etcd, withV(cmp.Or(n.status.EtcdVersion, firstEtcd))),
		Kubelet: of(nodeconfig.Kubelet, n.Version), KubeProxy: of(nodeconfig.KubeProxy, n.Version),
	}
	if manifest := c.state.Releases[n.Releases[n.Version]]; manifest != nil {
		runs.Containerd = of(nodeconfig.Containerd, withV(manifest.ContainerdVersion))
	}
	if n.etcd != nil && n.etcd.Version != "" {
		runs.Etcd = withV(n.etcd.Version)
	}
	if n.Runs.AgentSHA256 == n.Agent {
		runs.Agent = n.Runs.Agent
	} else if agent, err := c.Releases.Agent(n.Agent, n.Facts.Arch); err == nil {
		runs.Agent = agent.Version
	}
	return runs
}
