package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/internal/node/balancer"
	"slipway.dev/slipway/internal/sys/atomicfile"
	"slipway.dev/slipway/internal/sys/loopback"
	"slipway.dev/slipway/internal/sys/process"
)

const (
	nobody       = 65534
	backendsFile = "backends.json"
)

func (n Network) writeHubConfig(spec NetworkSpec) error {
	text, err := json.Marshal(balancer.Config{Backends: spec.Backends, HealthPath: spec.HealthPath})
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(n.hubDir(), 0o755), os.Chmod(n.hubDir(), 0o755)); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(n.hubDir(), backendsFile), text, 0o644)
}

// startHub starts the hub. Its listening socket is in this machine's network namespace,
// and its connections to the backends are in its own.
func (n Network) startHub(ctx context.Context, state NetworkState) (NetworkState, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	listener, err := loopback.Listen(state.Port)
	if err != nil {
		return state, err
	}
	defer func() { _ = listener.Close() }()
	socket, err := listener.File()
	if err != nil {
		return state, err
	}
	defer func() { _ = socket.Close() }()
	config, err := os.Open(n.hubDir())
	if err != nil {
		return state, err
	}
	defer func() { _ = config.Close() }()
	// The hub holds this pipe open, and slirp4netns exits when it closes.
	hubGone, hubLives, err := os.Pipe()
	if err != nil {
		return state, err
	}
	defer func() { _, _ = hubGone.Close(), hubLives.Close() }()

	cmd := childCommand(roleHub, n.ID(), &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET, Setsid: true, Credential: &syscall.Credential{Uid: nobody, Gid: nobody},
	}, socket, config, hubLives)
	hub, err := startChild(ctx, cmd, n.dir)
	if err != nil {
		return state, err
	}
	state.Port = loopback.Port(listener)
	if state.Hub, err = detach(cmd); err != nil {
		return state, err
	}
	if err := inNetwork(state.Hub, setUpHub); err != nil {
		return state, err
	}
	if !state.Isolated {
		if state.Uplink, err = n.startUplink(ctx, state.Hub, hubGone); err != nil {
			return state, err
		}
	}
	err = n.eachHost(func(h Host) error {
		if host, err := h.State(); err == nil && host.Init.Alive() {
			return plug(state.Hub, host)
		}
		return nil
	})
	if err != nil {
		return state, err
	}
	if err := n.save(state); err != nil {
		return state, err
	}
	_, err = hub.ask(message{})
	return state, err
}

// detach identifies a started command, and reaps it if it exits before this process does.
func detach(cmd *exec.Cmd) (process.Identity, error) {
	id, _, err := process.Inspect(cmd.Process.Pid)
	go func() { _ = cmd.Wait() }()
	return id, err
}

// startUplink gives the hub outbound access through slirp4netns. It opens each connection from this machine's own network
// namespace, so no firewall rule is needed.
func (n Network) startUplink(ctx context.Context, hub process.Identity, hubGone *os.File) (process.Identity, error) {
	cmd := exec.Command("slirp4netns", "--configure", "--mtu=65520", "--cidr="+uplinkSubnet, "--disable-host-loopback",
		"--enable-seccomp", "--ready-fd=3", "--exit-fd=4", strconv.Itoa(hub.PID), uplinkName)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{hubGone}, &syscall.SysProcAttr{Setsid: true}
	uplink, err := startChild(ctx, cmd, n.dir)
	if err != nil {
		return process.Identity{}, fmt.Errorf("%w; install slirp4netns, or set SLIPWAY_ISOLATED=1 for hosts with no route out", err)
	}
	id, err := detach(cmd)
	if err != nil {
		return id, err
	}
	if _, err := uplink.file.Read(make([]byte, 1)); err != nil {
		return id, fmt.Errorf("slirp4netns did not start; see %s: %w", filepath.Join(n.dir, "log"), err)
	}
	return id, inNetwork(hub, masquerade)
}

func runHub(parent *channel) error {
	listener, err := net.FileListener(os.NewFile(4, "listener"))
	if err != nil {
		return err
	}
	if _, err := parent.receive(); err != nil {
		return err
	}
	_ = parent.send(message{})
	balancer.Follow(context.Background(), listener, func() ([]byte, error) { return readAt(5, backendsFile) })
	return nil
}

func readAt(dir int, name string) ([]byte, error) {
	return os.ReadFile(fmt.Sprintf("/proc/self/fd/%d/%s", dir, name))
}
