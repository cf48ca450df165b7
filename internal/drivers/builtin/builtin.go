// Package builtin assembles the drivers that are part of the Slipway program.
package builtin

import (
	"cmp"
	"context"
	"os"
	"strconv"

	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/docker"
	"slipway.dev/slipway/internal/drivers/docker/dockersite"
	"slipway.dev/slipway/internal/drivers/imported"
	"slipway.dev/slipway/internal/drivers/join"
	"slipway.dev/slipway/internal/drivers/local"
	"slipway.dev/slipway/internal/drivers/native"
	"slipway.dev/slipway/internal/drivers/sandbox"
	"slipway.dev/slipway/internal/drivers/simulated"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/drivers/ssh"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/internal/sys/home"
	"slipway.dev/slipway/pkg/drivers"
)

// Options are what the drivers work with. With none set they can still describe themselves.
type Options struct {
	Home home.Dir
	// Management reaches the management cluster.
	Management *client.Client
	Releases   *release.Supplier
	// Agent is the version or SHA-256 of the agent that new clusters get.
	Agent string
	Clock clock.PassiveClock
}

// Set is the drivers and what they share.
type Set struct {
	Registry  *drivers.Registry
	Workloads *workload.Pool
	World     *simulation.World
	Tunnels   *tunnel.Server
}

// Isolated reports whether SLIPWAY_ISOLATED asks for sandbox hosts with no route out.
// Anything but a plain no counts as yes, which is the safe way to misread it.
func Isolated() bool {
	text := os.Getenv("SLIPWAY_ISOLATED")
	value, err := strconv.ParseBool(text)
	return text != "" && (value || err != nil)
}

// New returns the drivers. It touches nothing; their clients last until ctx ends.
func New(ctx context.Context, options Options) Set {
	set := Set{Registry: drivers.NewRegistry(), Tunnels: tunnel.NewServer(), World: simulation.NewWorld(options.Home.Simulated())}
	set.World.Clock = cmp.Or(options.Clock, set.World.Clock)
	set.Workloads = workload.NewPool(set.World)
	context.AfterFunc(ctx, set.Workloads.Close)
	hosts := sandbox.Options{Dir: options.Home.Sandbox(), Isolated: Isolated()}
	if options.Releases != nil {
		hosts.BlobDir = string(options.Releases.Blobs())
	}
	offer(set.Registry, set.Registry.AddMachineDriver, sandbox.New(hosts))
	offer(set.Registry, set.Registry.AddMachineDriver, simulated.NewMachineDriver(set.World))
	set.Registry.AddMachineDriver(ssh.New(ctx, options.Management))
	set.Registry.AddMachineDriver(join.New(options.Management, set.Tunnels))
	offer(set.Registry, set.Registry.AddMachineDriver, docker.New(ctx, docker.Options{Site: dockersite.Site(options.Home.Docker()), Releases: options.Releases, Agent: options.Agent}))
	set.Registry.AddEngine(native.New(native.Options{Drivers: set.Registry, Releases: options.Releases, Workloads: set.Workloads, Agent: options.Agent, Clock: options.Clock}))
	set.Registry.AddEngine(imported.New(set.Workloads))
	offer(set.Registry, set.Registry.AddEngine, local.New(ctx, cmp.Or(options.Management, &client.Client{}).Config))
	offer(set.Registry, set.Registry.AddEngine, simulated.NewEngine(set.World))
	return set
}

// Catalog returns the drivers for checking specs against. They must not be called.
func Catalog() *drivers.Registry { return New(context.Background(), Options{}).Registry }
