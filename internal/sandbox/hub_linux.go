package sandbox

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/internal/atomicfile"
	"slipway.dev/slipway/internal/balancer"
	"slipway.dev/slipway/internal/loopback"
	"slipway.dev/slipway/internal/process"
)

const (
	nobody       = 65534
	backendsFile = "backends.json"
)

type hubOrders struct {
	Backends   []string `json:"backends"`
	HealthPath string   `json:"healthPath"`
}

func (n Network) tellHub(spec NetworkSpec) error {
	text, err := json.Marshal(hubOrders{spec.Backends, spec.HealthPath})
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(n.hubDir(), 0o755), os.Chmod(n.hubDir(), 0o755)); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(n.hubDir(), backendsFile), text, 0o644)
}

// startHub starts the hub with a socket that listens in this machine's network
// namespace. What the hub dials, it dials in its own.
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
	orders, err := os.Open(n.hubDir())
	if err != nil {
		return state, err
	}
	defer func() { _ = orders.Close() }()
	// The hub holds this pipe open, and the uplink ends when it closes.
	hubGone, hubLives, err := os.Pipe()
	if err != nil {
		return state, err
	}
	defer func() { _, _ = hubGone.Close(), hubLives.Close() }()

	cmd := childCommand(roleHub, n.ID(), &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET, Setsid: true, Credential: &syscall.Credential{Uid: nobody, Gid: nobody},
	}, socket, orders, hubLives)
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

// detach identifies a started command, and reaps it if it ends before this process does.
func detach(cmd *exec.Cmd) (process.Identity, error) {
	id, _, err := process.Inspect(cmd.Process.Pid)
	go func() { _ = cmd.Wait() }()
	return id, err
}

// startUplink gives the hub a way out through slirp4netns, which makes each
// connection anew from this machine and so needs no rule in its firewall.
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
	// The hub sends nothing of value to a backend, and has no certificate authority to judge one by.
	checks := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	var lb balancer.Balancer
	reload := func() {
		var orders hubOrders
		if text, err := readAt(5, backendsFile); err != nil || json.Unmarshal(text, &orders) != nil {
			return
		}
		if orders.HealthPath == "" {
			lb.Set(orders.Backends, nil)
			return
		}
		lb.Set(orders.Backends, func(ctx context.Context, backend string) error {
			return checkBackend(ctx, checks, "https://"+backend+orders.HealthPath)
		})
	}
	reload()
	go func() {
		for range time.Tick(time.Second) {
			reload()
		}
	}()
	_ = parent.send(message{})
	lb.Serve(context.Background(), reloading{listener, reload})
	return nil
}

// reloading gives each connection the backends that were set before it was made.
type reloading struct {
	net.Listener
	reload func()
}

func (l reloading) Accept() (net.Conn, error) {
	defer l.reload()
	return l.Listener.Accept()
}

func readAt(dir int, name string) ([]byte, error) {
	return os.ReadFile(fmt.Sprintf("/proc/self/fd/%d/%s", dir, name))
}

func checkBackend(ctx context.Context, client *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	// An API server that refuses anonymous requests is up, which is all that can be known of it.
	if response.StatusCode >= http.StatusInternalServerError {
		return errors.New(response.Status)
	}
	return nil
}
