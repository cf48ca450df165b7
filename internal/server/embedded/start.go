package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/drivers/docker/dockersite"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/internal/node/supervisor/probe"
	"slipway.dev/slipway/internal/sys/process"
	"slipway.dev/slipway/internal/sys/statefile"
)

// Lock keeps other commands from starting or stopping the management plane. It locks the
// state directory itself, so that a purge leaves no file.
func (p Plane) Lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(string(p.Home), 0o700); err != nil {
		return nil, fmt.Errorf("create the state directory: %w", err)
	}
	lock := flock.New(string(p.Home), flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return nil, fmt.Errorf("lock %s: %w", p.Home, err)
	}
	return func() { _ = lock.Unlock() }, nil
}

// Start runs the management plane with these binaries, and returns once its server has
// reconciled every cluster. Processes that already run as they should are left alone. The caller holds the Lock.
func (p Plane) Start(ctx context.Context, version string, binaries map[string]string, waiting func(what string)) error {
	state, err := p.State()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := p.CheckKey(state); err != nil {
		return err
	}
	if p.HasData() && !state.Encryption.Complete {
		waiting("its Secrets to be encrypted")
		if err := state.Supervisor.End(ctx, syscall.SIGTERM); err != nil {
			return err
		}
		state.Version, state.Programs = version, binaries
		if err := p.encryptSecrets(ctx, &state); err != nil {
			return fmt.Errorf("encrypt the management plane's Secrets: %w; nothing is lost, and `slipway up` tries again", err)
		}
	}
	running := state.Supervisor.Alive()
	if !running || !maps.Equal(state.Programs, binaries) || state.Environment != environmentDigest(p.Home) {
		state.Version, state.Programs = version, binaries
		state.Environment = environmentDigest(p.Home)
		if running {
			// The next supervisor adopts the processes, and restarts those that have changed.
			err = errors.Join(state.Supervisor.End(ctx, syscall.SIGTERM), p.writeFiles(&state))
		} else if err = p.stopProcesses(ctx); err == nil {
			err = p.Prepare(&state)
		}
		if err == nil {
			err = p.detach(&state)
		}
		if err != nil {
			return err
		}
	}
	err = await(ctx, p.LogDir(), func() ([]agentapi.ProcessStatus, error) {
		if !state.Supervisor.Alive() {
			return nil, fmt.Errorf("the management plane's supervisor has exited; see %s", p.path("logs", "supervisor.log"))
		}
		return p.Processes(), nil
	}, waiting)
	if err != nil {
		return err
	}
	waiting("the server to look at its clusters")
	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		return probe.Check(ctx, agentapi.Probe{URL: url("http", state.Ports.Server) + "/caughtup"}) == nil, nil
	})
}

func (p Plane) detach(state *State) error {
	if err := p.saveEnvironment(); err != nil {
		return err
	}
	log, err := os.OpenFile(p.path("logs", "supervisor.log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(p.Binary(), "plane")
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = "/", log, log, &syscall.SysProcAttr{Setsid: true}
	cmd.Env = append(environment(p.Home), "PATH="+os.Getenv("PATH")+":"+sandbox.Path)
	recorded, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	defer func() { _ = recorded.Close() }()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the management plane: %w", err)
	}
	if state.Supervisor, _, err = process.Inspect(cmd.Process.Pid); err != nil {
		return err
	}
	return p.save(*state)
}

func (p Plane) stopProcesses(ctx context.Context) error {
	if _, err := os.Stat(p.path("processes")); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return p.supervisor().StopAll(ctx)
}

// Stop stops the management plane and then its sandbox hosts, so that no controller sees them disappear. All data stays.
// With force, it continues even if the state file is damaged.
func (p Plane) Stop(ctx context.Context, force bool) error {
	state, err := p.State()
	if err != nil && !force {
		return err
	}
	last, _ := statefile.Read[report](p.path("status.json"), formatVersion)
	if err := errors.Join(state.Supervisor.End(ctx, syscall.SIGTERM), last.Supervisor.End(ctx, syscall.SIGTERM)); err != nil {
		return err
	}
	if err := p.stopProcesses(ctx); err != nil {
		return err
	}
	lock := flock.New(p.Home.ServerLock())
	if free, err := lock.TryLock(); !free {
		return errors.Join(fmt.Errorf("another `slipway serve` uses the hosts in %s; stop it first", p.Home), err)
	}
	defer func() { _ = lock.Unlock() }()
	if err = dockersite.Site(p.Home.Docker()).Stop(ctx); force {
		err = nil
	}
	return errors.Join(err, sandbox.Each(p.Home.Sandbox(), func(n sandbox.Network) error { return n.Stop(ctx) }))
}
