// Package docker is the machine driver whose hosts are Docker containers on the server's machine.
// The server needs access to the Docker socket, but not root.
package docker

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	moby "github.com/moby/moby/client"
	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/docker/dockersite"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/agenthttp"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Name is what a spec calls the driver.
const Name = "docker"

const schema = `{
  "type": "object",
  "additionalProperties": false,
  "properties": {
    "baseImage": {"type": "string", "description": "The Debian image that the node image is built on; debian:bookworm-slim if left out."},
    "image": {"type": "string", "description": "A node image of your own, with glibc, mount, nft and iptables. It gets only the agent."},
    "preload": {"type": "array", "maxItems": 100, "items": {"type": "string"}, "description": "Images of the engine that the node has from its start."},
    "mounts": {"type": "array", "maxItems": 64, "items": {"type": "object", "additionalProperties": false,
     "required": ["hostPath", "containerPath"], "properties": {
      "hostPath": {"type": "string", "pattern": "^/", "description": "An absolute path on the engine's machine."},
      "containerPath": {"type": "string", "pattern": "^/", "description": "An absolute path on the node."},
      "readOnly": {"type": "boolean"}
    }}},
    "ports": {"type": "array", "maxItems": 64, "items": {"type": "object", "additionalProperties": false,
     "required": ["containerPort"], "properties": {
      "containerPort": {"type": "integer", "minimum": 1, "maximum": 65535},
      "hostPort": {"type": "integer", "minimum": 1, "maximum": 65535, "description": "A free one if left out."},
      "hostIP": {"type": "string", "description": "127.0.0.1 if left out."},
      "protocol": {"type": "string", "enum": ["tcp", "udp", "TCP", "UDP"]}
    }}}
  }
}`

type config struct {
	BaseImage string   `json:"baseImage"`
	Image     string   `json:"image"`
	Preload   []string `json:"preload"`
	Mounts    []struct {
		HostPath      string `json:"hostPath"`
		ContainerPath string `json:"containerPath"`
		ReadOnly      bool   `json:"readOnly"`
	} `json:"mounts"`
	Ports []struct {
		ContainerPort int    `json:"containerPort"`
		HostPort      int    `json:"hostPort"`
		HostIP        string `json:"hostIP"`
		Protocol      string `json:"protocol"`
	} `json:"ports"`
}

// Options are the driver's dependencies and settings.
type Options struct {
	Site     dockersite.Site
	Releases *release.Supplier
	// Agent is the version or SHA-256 of the agent that goes into images.
	Agent string
}

type driver struct {
	Options
	life context.Context
	// engine connects at its first use.
	engine func() (*moby.Client, error)
	// addressing serializes the allocation of subnets and addresses.
	addressing sync.Mutex
}

// New returns the driver, whose work ends with ctx. It is also an AgentDialer, an Infrastructure and a Lister.
func New(ctx context.Context, options Options) drivers.MachineDriver {
	return &driver{Options: options, life: ctx, engine: sync.OnceValues(options.Site.Connect)}
}

func (*driver) Info() drivers.Info {
	return drivers.Info{
		Name: Name, Description: "Makes hosts as containers of the server's Docker.",
		ConfigSchema: json.RawMessage(schema), Ranges: []netip.Prefix{addresses}, Local: true,
	}
}

// Labels of containers. The references are JSON.
const (
	labelCluster = "dev.slipway.cluster"
	labelMachine = "dev.slipway.machine"
	labelAddress = "dev.slipway.address"
)

func label(ref drivers.Ref) string {
	text, _ := json.Marshal(ref)
	return string(text)
}

// nameOf includes the owners' namespaces in the hash, so that an ID copied from another namespace matches nothing.
func nameOf(name string, owners ...drivers.Ref) string {
	hash := sha256.New()
	for _, owner := range owners {
		_, _ = io.WriteString(hash, label(owner))
	}
	return fmt.Sprintf("slipway-%s-%.8x", name, hash.Sum(nil))
}

func machineName(m drivers.Machine) string { return nameOf(m.Name, m.Ref, m.Cluster) }

func (d *driver) inspect(ctx context.Context, name string) (*moby.Client, container.InspectResponse, error) {
	engine, err := d.engine()
	if err != nil {
		return nil, container.InspectResponse{}, err
	}
	found, err := engine.ContainerInspect(ctx, name, moby.ContainerInspectOptions{})
	if cerrdefs.IsNotFound(err) {
		err = fmt.Errorf("container %s: %w", name, drivers.ErrNotFound)
	}
	return engine, found.Container, err
}

func (d *driver) Get(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	_, found, err := d.inspect(ctx, machineName(m))
	if err != nil {
		return drivers.Instance{}, err
	}
	instance := drivers.Instance{
		ProviderID: "docker:///" + machineName(m), State: string(found.State.Status), Region: "local",
		Addresses: []v1.Address{{Type: corev1.NodeInternalIP, Address: found.Config.Labels[labelAddress]}, {Type: corev1.NodeHostName, Address: m.Name}},
	}
	switch found.State.Status {
	case container.StateCreated:
		instance.Progress = drivers.Wait(250*time.Millisecond, "the container to start")
	case container.StateExited, container.StatePaused:
		// Docker restarts a container that has crashed, so someone has stopped this one.
		instance.State = drivers.StateStopped
	}
	return instance, nil
}

func (d *driver) Create(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	var c config
	if err := drivers.DecodeConfig(m.Config, &c); err != nil {
		return drivers.Instance{}, err
	}
	options, err := c.container(m)
	if err != nil {
		return drivers.Instance{}, drivers.InvalidConfig(err)
	}
	engine, _, err := d.inspect(ctx, options.Name)
	if errors.Is(err, drivers.ErrNotFound) {
		if options.Config.Image, err = d.image(ctx, engine, c, m.KubernetesVersion); err == nil {
			err = d.createAtFreeAddress(ctx, engine, m.Cluster, options)
		}
	}
	if err != nil {
		return drivers.Instance{}, err
	}
	return d.Update(ctx, m)
}

// Update starts a container that has never run. A stopped container stays stopped, as a real server would.
func (d *driver) Update(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	engine, found, err := d.inspect(ctx, machineName(m))
	if err == nil && found.State.Status == container.StateCreated {
		var c config
		if err = drivers.DecodeConfig(m.Config, &c); err == nil {
			_, err = d.inBackground(found.ID, func(ctx context.Context) error { return start(ctx, engine, found.ID, c.Preload) })
		}
	}
	if err != nil {
		return drivers.Instance{}, err
	}
	return d.Get(ctx, m)
}

func (d *driver) Delete(ctx context.Context, m drivers.Machine) (drivers.Progress, error) {
	engine, err := d.engine()
	if err != nil {
		return drivers.Progress{}, err
	}
	return drivers.Progress{}, dockersite.Remove(ctx, engine, machineName(m))
}

func (d *driver) DialAgent(ctx context.Context, m drivers.Machine, _ drivers.AgentSource) (net.Conn, error) {
	return d.dial(ctx, m, "agent")
}

// DialAPIServer implements agentdial.ServerDialer.
func (d *driver) DialAPIServer(ctx context.Context, m drivers.Machine) (net.Conn, error) {
	return d.dial(ctx, m, "api")
}

// dial opens a stream to a named target of the agent.
func (d *driver) dial(ctx context.Context, m drivers.Machine, to string) (net.Conn, error) {
	engine, found, err := d.inspect(ctx, machineName(m))
	if err != nil {
		return nil, err
	}
	if !found.State.Running || found.State.Restarting {
		return nil, fmt.Errorf("container %s is %s: %s", machineName(m), found.State.Status, logTail(ctx, engine, found.ID))
	}
	run, err := engine.ExecCreate(ctx, found.ID, moby.ExecCreateOptions{
		Cmd: []string{program, "agent", "dial", to}, AttachStdin: true, AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return nil, err
	}
	stream, err := engine.ExecAttach(ctx, run.ID, moby.ExecAttachOptions{})
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, stream.Close)()
	r, w := io.Pipe()
	go func() {
		var stderr strings.Builder
		_, err := stdcopy.StdCopy(w, &stderr, stream.Reader)
		w.CloseWithError(cmp.Or(err, fmt.Errorf("the agent's stream has ended: %s", stderr.String())))
	}()
	end := func() { stream.Close(); _ = r.Close() }
	greeting := make([]byte, len(agentapi.Greeting)+2)
	if _, err := io.ReadFull(r, greeting); err != nil || strings.TrimSpace(string(greeting)) != agentapi.Greeting {
		end()
		return nil, errors.Join(fmt.Errorf("container %s answered %q", machineName(m), bytes.Trim(greeting, "\x00")), err)
	}
	return agenthttp.Stream(stream.Conn, r, end), nil
}

func (d *driver) List(ctx context.Context, _ json.RawMessage, _ drivers.Credential) (all []drivers.Machine, err error) {
	if !d.Site.Used() {
		return nil, nil
	}
	engine, err := d.engine()
	if err != nil {
		return nil, err
	}
	list, err := engine.ContainerList(ctx, moby.ContainerListOptions{All: true, Filters: d.Site.Filter().Add("label", labelMachine)})
	for _, item := range list.Items {
		var m drivers.Machine
		if json.Unmarshal([]byte(item.Labels[labelMachine]), &m.Ref) == nil && json.Unmarshal([]byte(item.Labels[labelCluster]), &m.Cluster) == nil {
			all = append(all, m)
		}
	}
	return all, err
}
