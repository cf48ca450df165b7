package sandbox

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/internal/node/balancer"
)

// globalSysctls are the sysctls that a kubelet sets and that are not namespaced.
var globalSysctls = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

// dockerDNS is Docker's embedded DNS server, which pods cannot reach directly.
const dockerDNS = "127.0.0.11:53"

// InitContainer is the init process of a privileged container that acts as a host. It keeps a service running,
// and writes a resolv.conf that pods can use into dir. It returns only on an error.
func InitContainer(dir, address string, service []string) error {
	if os.Getpid() != 1 {
		return errors.New("this command must run as the init process of a container")
	}
	failures := []error{os.MkdirAll(dir, 0o755), unix.Mount("", "/", "", unix.MS_SHARED|unix.MS_REC, "")}
	// The container's root may be the real root, so mount copies over these sysctls for the kubelet to write to.
	for _, name := range globalSysctls {
		if value, err := os.ReadFile("/proc/sys/" + name); err == nil {
			double := filepath.Join(dir, filepath.Base(name))
			failures = append(failures, os.WriteFile(double, value, 0o644), bind(double, "/proc/sys/"+name))
		}
	}
	if _, err := os.Stat(cgroupRoot + "/cgroup.controllers"); err == nil {
		failures = append(failures, emptyRootCgroup())
	}
	name, _ := os.Hostname()
	failures = append(failures,
		os.WriteFile("/etc/machine-id", fmt.Appendf(nil, "%.16x\n", sha256.Sum256([]byte(name+address))), 0o644),
		os.WriteFile(filepath.Join(dir, "resolv.conf"), []byte("nameserver "+address+"\n"), 0o644), relayDNS(net.JoinHostPort(address, "53")))
	if err := errors.Join(failures...); err != nil {
		return err
	}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	supervise(service, ended)
	return nil
}

// emptyRootCgroup also moves processes that `docker exec` has started meanwhile, because they would prevent delegating controllers.
func emptyRootCgroup() error {
	for range 100 {
		if err := leaveRootCgroup(); err != nil {
			return err
		}
		others, err := os.ReadFile(cgroupRoot + "/cgroup.procs")
		if err != nil || len(others) == 0 {
			return errors.Join(err, delegateControllers(cgroupRoot))
		}
		for pid := range bytes.FieldsSeq(others) {
			_ = os.WriteFile(cgroupRoot+"/init/cgroup.procs", pid, 0)
		}
	}
	return errors.New("the container's own cgroup cannot be emptied")
}

func relayDNS(address string) error {
	streams, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	var lb balancer.Balancer
	lb.Set([]string{dockerDNS}, nil)
	go lb.Serve(context.Background(), streams)
	packets, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	go func() {
		var questions errgroup.Group
		for questions.SetLimit(256); ; {
			message := make([]byte, 4096)
			if size, asker, err := packets.ReadFrom(message); err == nil {
				questions.TryGo(func() error {
					server, err := net.Dial("udp", dockerDNS)
					if err != nil {
						return err
					}
					defer func() { _ = server.Close() }()
					_ = server.SetDeadline(time.Now().Add(5 * time.Second))
					_, _ = server.Write(message[:size])
					if size, err = server.Read(message); err == nil {
						_, err = packets.WriteTo(message[:size], asker)
					}
					return err
				})
			}
		}
	}()
	return nil
}
