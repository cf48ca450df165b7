package sandbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/internal/sys/process"
)

// bootTimeout leaves room for an emulated machine.
const bootTimeout = 90 * time.Second

// bootConfig tells the two stages of a boot what to build.
type bootConfig struct {
	Host        HostState   `json:"host"`
	Dir         string      `json:"dir"`
	Isolated    bool        `json:"isolated"`
	Hierarchies []hierarchy `json:"hierarchies"`
	// Links maps paths in the host to what they link to.
	Links map[string]string `json:"links"`
}

// sharedPaths are the paths of this machine that every host gets read-only, if they exist.
var sharedPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64",
	"/etc/alternatives", "/etc/ld.so.cache", "/etc/protocols", "/etc/services", "/etc/ssl/certs", "/etc/ca-certificates", "/etc/pki",
}

// boot starts a host in two stages. The first stage still runs as this machine's root. It joins the host's cgroups, and mounts
// what the host may see in a mount namespace of its own. Then it starts the second stage, the host's init, and exits.
func (h Host) boot(ctx context.Context, state HostState) (HostState, error) {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	if err := errors.Join(os.MkdirAll(h.RootDir(), 0o755), os.Chmod(h.RootDir(), 0o755), os.Chown(h.RootDir(), state.RootID, state.RootID)); err != nil {
		return state, err
	}
	cmd := childCommand(roleStage, state.Name, &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS, Setsid: true})
	child, err := startChild(ctx, cmd, h.dir)
	if err != nil {
		return state, err
	}
	staged := make(chan error, 1)
	go func() { staged <- cmd.Wait() }()

	config := h.config(state)
	if config.Hierarchies, err = h.contain(ctx, &state, cmd.Process.Pid); err != nil {
		return state, fmt.Errorf("give it cgroups: %w", err)
	}
	reply, err := child.ask(message{Boot: &config})
	if err != nil {
		return state, err
	}
	if state.Init, _, err = process.Inspect(reply.PID); err != nil {
		return state, err
	}
	if err := errors.Join(<-staged, h.save(state)); err != nil {
		return state, err
	}
	if config.Isolated, err = h.join(ctx, state); err != nil {
		return state, err
	}
	if _, err := child.ask(message{Boot: &config}); err != nil {
		return state, err
	}
	state.Booted = true
	return state, h.save(state)
}

func (h Host) config(state HostState) bootConfig {
	config := bootConfig{Host: state, Dir: h.dir, Links: map[string]string{}}
	config.Host.Shared = map[string]string{}
	for _, path := range sharedPaths {
		if target, err := os.Readlink(path); err == nil && filepath.Dir(path) == "/" {
			config.Links[path] = target
		} else if _, err := os.Stat(path); err == nil {
			config.Host.Shared[path] = path
		}
	}
	maps.Copy(config.Host.Shared, state.Shared)
	return config
}

// contain records the host's cgroups, and then creates them and moves a process into them.
func (h Host) contain(ctx context.Context, state *HostState, pid int) ([]hierarchy, error) {
	name := fmt.Sprintf("%s%.6x", cgroupPrefix, sha256.Sum256([]byte(h.dir)))
	parents, err := parentCgroups(ctx, name, pid)
	if err != nil {
		return nil, err
	}
	state.Booted = false
	state.Cgroups = nil
	for _, parent := range parents {
		state.Cgroups = append(state.Cgroups, filepath.Join(parent.own, name))
	}
	if err := h.save(*state); err != nil {
		return nil, err
	}
	for i, parent := range parents {
		if err := enterCgroup(parent, state.Cgroups[i], state.RootID, pid); err != nil {
			return nil, err
		}
	}
	if unified(parents) {
		if err := delegateControllers(parents[0].own); err != nil {
			return nil, err
		}
	}
	if state.Favoured {
		raiseCPUWeight(state.Cgroups)
	}
	return parents, nil
}

func (h Host) join(ctx context.Context, state HostState) (isolated bool, err error) {
	defer lock(h.network.dir)()
	network, err := h.network.State()
	if err == nil {
		network, err = h.network.start(ctx, network)
	}
	if err == nil {
		err = plug(network.Hub, state)
	}
	return network.Isolated, err
}

// Dial connects to a Unix socket in the host. Symbolic links in the path cannot escape the host's root.
func (h Host) Dial(ctx context.Context, socket string) (net.Conn, error) {
	state, err := h.State()
	if err != nil {
		return nil, err
	}
	root, err := os.Open(fmt.Sprintf("/proc/%d/root", state.Init.PID))
	defer func() { _ = root.Close() }()
	if err != nil || !state.Running() {
		return nil, fmt.Errorf("host %s is stopped", state.Name)
	}
	fd, err := unix.Openat2(int(root.Fd()), socket, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return nil, fmt.Errorf("%s on host %s: %w", socket, state.Name, err)
	}
	defer func() { _ = unix.Close(fd) }()
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", fd))
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("%s on host %s: %w", socket, state.Name, failure.Err)
	}
	return conn, err
}
