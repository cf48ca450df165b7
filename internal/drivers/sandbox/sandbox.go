// Package sandbox is the machine driver whose hosts are Linux user namespaces
// on the server's own machine. It needs root.
package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/node/agentapi"
	hosts "slipway.dev/slipway/internal/node/sandbox"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Name is what a spec calls the driver.
const Name = "sandbox"

// agentStart is how long a dial waits for an agent that is starting.
const agentStart = 3 * time.Second

const schema = `{
  "type": "object",
  "additionalProperties": false,
  "properties": {
    "zone": {"type": "string", "enum": ["a", "b", "c"], "description": "The subnet that the host is in. Zones share no layer-2 network."}
  }
}`

type config struct {
	Zone string `json:"zone"`
}

// Options say where the driver keeps its hosts.
type Options struct {
	// Dir holds the hosts' files.
	Dir string
	// BlobDir holds binaries and images by SHA-256. Hosts read them directly from there.
	BlobDir string
	// Isolated cuts the hosts of new clusters off from outside networks.
	Isolated bool
}

type driver struct{ Options }

// New returns the driver. It is also an AgentDialer, an Infrastructure, a Zoner and a Lister.
func New(options Options) drivers.MachineDriver { return &driver{options} }

func (*driver) Info() drivers.Info {
	return drivers.Info{
		Name: Name, Description: "Makes hosts in Linux namespaces on the server's machine.",
		ConfigSchema: json.RawMessage(schema), Ranges: []netip.Prefix{hosts.Range}, Local: true,
	}
}

func tags(of drivers.Ref) map[string]string {
	return map[string]string{"namespace": of.Namespace, "name": of.Name}
}

func tagged(tags map[string]string, of drivers.Ref) bool {
	return tags["namespace"] == of.Namespace && tags["name"] == of.Name
}

// network returns a cluster's network. It rejects an ID that was copied from another cluster.
func (d *driver) network(cluster drivers.Ref) (hosts.Network, error) {
	network, err := hosts.OpenNetwork(d.Dir, cluster.ID)
	if err != nil {
		return network, drivers.InvalidConfig(err)
	}
	state, err := network.State()
	if err == nil && !tagged(state.Tags, cluster) {
		return network, drivers.InvalidConfig(fmt.Errorf("the ID %s belongs to another cluster", cluster.ID))
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return network, err
}

// host returns a machine's host, with ErrNotFound if it has not been created.
func (d *driver) host(m drivers.Machine) (host hosts.Host, state hosts.HostState, err error) {
	network, err := d.network(m.Cluster)
	if err != nil {
		return host, state, err
	}
	if host, err = network.Host(m.ID); err != nil {
		return host, state, drivers.InvalidConfig(err)
	}
	switch state, err = host.State(); {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("sandbox host %s: %w", m.Name, drivers.ErrNotFound)
	case err == nil && !tagged(state.Tags, m.Ref):
		err = drivers.InvalidConfig(fmt.Errorf("the ID %s belongs to another machine", m.ID))
	}
	return host, state, err
}

func instance(m drivers.Machine, state hosts.HostState) drivers.Instance {
	found := drivers.Instance{
		ProviderID: "sandbox://" + m.Cluster.ID + "/" + m.ID,
		State:      "Running",
		Addresses:  []v1.Address{{Type: corev1.NodeInternalIP, Address: state.Address.String()}, {Type: corev1.NodeHostName, Address: state.Name}},
		Region:     "local",
		Zone:       state.Zone,
	}
	switch {
	case !state.Booted:
		found.State, found.Progress = "Starting", drivers.Wait(time.Second, "the host to start")
	case !state.Running():
		found.State = drivers.StateStopped
	}
	return found
}

func (d *driver) Get(_ context.Context, m drivers.Machine) (drivers.Instance, error) {
	_, state, err := d.host(m)
	if err != nil {
		return drivers.Instance{}, err
	}
	return instance(m, state), nil
}

func (d *driver) Create(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	zones, err := d.Zones(ctx, m.Config, nil)
	if err != nil {
		return drivers.Instance{}, err
	}
	zone := zones[0]
	if len(zones) > 1 {
		zone = cmp.Or(m.Zone, zone)
	}
	if err := checkZone(zone); err != nil {
		return drivers.Instance{}, err
	}
	host, _, err := d.host(m)
	if err != nil && !errors.Is(err, drivers.ErrNotFound) {
		return drivers.Instance{}, err
	}
	if err := blobs.Dir(d.BlobDir).Make(); err != nil {
		return drivers.Instance{}, err
	}
	state, err := host.Create(ctx, hosts.HostSpec{
		Name:    m.Name,
		Zone:    zone,
		Service: []string{agentapi.Binary, "agent", "run"},
		Shared:  map[string]string{agentapi.SharedBlobDir: d.BlobDir},
		Tags:    tags(m.Ref),
		// Give the control plane more CPU, because every other host waits for it.
		Favoured: slices.Contains(m.Roles, v1.RoleEtcd) || slices.Contains(m.Roles, v1.RoleControlPlane),
	})
	if err != nil {
		return drivers.Instance{}, err
	}
	return instance(m, state), nil
}

// Update finishes an interrupted start. A host that was killed stays stopped, as a real server would.
func (d *driver) Update(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	host, state, err := d.host(m)
	if err == nil && !state.Booted {
		state, err = host.Start(ctx)
	}
	if err != nil {
		return drivers.Instance{}, err
	}
	return instance(m, state), nil
}

func (d *driver) Delete(ctx context.Context, m drivers.Machine) (drivers.Progress, error) {
	host, _, err := d.host(m)
	switch {
	case errors.Is(err, drivers.ErrInvalidConfig):
		return drivers.Progress{}, nil
	case err != nil && !errors.Is(err, drivers.ErrNotFound):
		return drivers.Progress{}, err
	}
	return drivers.Progress{}, host.Remove(ctx)
}

func (d *driver) DialAgent(ctx context.Context, m drivers.Machine, source drivers.AgentSource) (net.Conn, error) {
	host, _, err := d.host(m)
	if err != nil {
		return nil, err
	}
	absent := func(err error) bool { return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) }
	conn, err := host.Dial(ctx, agentapi.Socket)
	if !absent(err) {
		return conn, err
	}
	agent, err := source(runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	if shared := blobs.Dir(d.BlobDir); !shared.Has(agent.SHA256) {
		if agent.SHA256, _, err = shared.PutFile(agent.Path); err != nil {
			return nil, err
		}
	}
	sharedPath := blobs.Dir(agentapi.SharedBlobDir).Path(agent.SHA256)
	err = host.Link(agentapi.Binary, sharedPath)
	if err == nil && host.Lacks(sharedPath) {
		// The release cache was deleted while the host ran.
		err = host.ReplaceLink(agentapi.Binary, agent.Path)
	}
	if err != nil {
		return nil, fmt.Errorf("install the agent on host %s: %w", m.Name, err)
	}
	for deadline := time.Now().Add(agentStart); ; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
		if conn, err = host.Dial(ctx, agentapi.Socket); !absent(err) {
			return conn, err
		}
		if time.Now().After(deadline) {
			return nil, drivers.RetryAfter(time.Second, fmt.Errorf("the agent has not started: %w", err))
		}
	}
}

func checkZone(zone string) error {
	if !slices.Contains(hosts.Zones, zone) {
		return drivers.InvalidConfig(fmt.Errorf("there is no zone %q; the sandbox driver has a, b and c", zone))
	}
	return nil
}

func (*driver) Zones(_ context.Context, raw json.RawMessage, _ drivers.Credential) ([]string, error) {
	var c config
	if err := drivers.DecodeConfig(raw, &c); err != nil {
		return nil, err
	}
	if c.Zone == "" {
		return slices.Clone(hosts.Zones), nil
	}
	return []string{c.Zone}, checkZone(c.Zone)
}

// DialAPIServer implements agentdial.ServerDialer.
func (d *driver) DialAPIServer(ctx context.Context, m drivers.Machine) (net.Conn, error) {
	_, state, err := d.host(m)
	if err != nil {
		return nil, err
	}
	network, err := d.network(m.Cluster)
	if err != nil {
		return nil, err
	}
	return network.Dial(ctx, net.JoinHostPort(state.Address.String(), nodeconfig.APIPort))
}
