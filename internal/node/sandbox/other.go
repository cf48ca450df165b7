//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"net"
)

var errNotLinux = errors.New("sandbox hosts need Linux")

// RunIfChild does nothing where there are no sandbox hosts.
func RunIfChild() {}

// CheckUserNamespaces says why this process cannot make user namespaces, or returns nil.
func CheckUserNamespaces() error { return errNotLinux }

// CheckCgroups says why hosts cannot get cgroups of their own, or returns nil.
func CheckCgroups(context.Context) error { return errNotLinux }

// Dial connects to a Unix socket in the host.
func (Host) Dial(context.Context, string) (net.Conn, error) { return nil, errNotLinux }

// Dial connects from the hub to an IP address and port in the network.
func (Network) Dial(context.Context, string) (net.Conn, error) { return nil, errNotLinux }

func (Host) boot(_ context.Context, state HostState) (HostState, error) { return state, errNotLinux }
func (Network) tellHub(NetworkSpec) error                               { return errNotLinux }
func removeCgroups(context.Context, []string) error                     { return nil }

func (Network) startHub(_ context.Context, state NetworkState) (NetworkState, error) {
	return state, errNotLinux
}
func thaw([]string) {}

// InitContainer is the first process of a privileged container that is to be a host.
func InitContainer(string, string, []string) error { return errNotLinux }
