package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/internal/sys/process"
)

const (
	uplinkName = "uplink"
	hostLink   = "eth0"
)

// openNetwork opens a process's network namespace, and verifies that the PID has not been reused.
func openNetwork(of process.Identity) (*os.File, error) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", of.PID))
	if err == nil && of.Alive() {
		return namespace, nil
	}
	_ = namespace.Close()
	return nil, fmt.Errorf("process %d has ended", of.PID)
}

// inNetwork calls do on a thread in a process's network namespace.
func inNetwork(of process.Identity, do func() error) error {
	namespace, err := openNetwork(of)
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		own, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			done <- err
			return
		}
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			err = do()
		}
		// A thread that cannot return to its namespace stays locked, so it exits with this goroutine.
		if unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		done <- errors.Join(err, own.Close())
	}()
	return <-done
}

func bridgeName(zone string) string { return "zone-" + zone }

// hardwareAddress is derived from the IP address, so that ARP caches stay valid across a restart.
func hardwareAddress(of netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x53}, of.AsSlice()...)
}

func setLinkUp(name string, address netip.Addr) error {
	link, err := netlink.LinkByName(name)
	if err == nil && address.IsValid() {
		err = netlink.AddrReplace(link, &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(24, 32)}})
	}
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("set up link %s: %w", name, err)
	}
	return nil
}

func setUpHub() error {
	if err := setLinkUp("lo", netip.Addr{}); err != nil {
		return err
	}
	for i, zone := range Zones {
		gateway := zoneAddress(i, 1)
		if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: bridgeName(zone), HardwareAddr: hardwareAddress(gateway)}}); err != nil {
			return fmt.Errorf("create a bridge: %w", err)
		}
		if err := setLinkUp(bridgeName(zone), gateway); err != nil {
			return err
		}
	}
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
}

func masquerade() error {
	cmd := exec.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader(`table ip hub { chain out { type nat hook postrouting priority 100; oifname "` + uplinkName + `" masquerade; }; }`)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("nft: %w: %s", err, output)
	}
	return nil
}

// plug connects a host to its zone's bridge. The host gets a default route even in an isolated network,
// because Service addresses need one.
func plug(hub process.Identity, host HostState) error {
	namespace, err := openNetwork(host.Init)
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	// Delete old links first, because the kernel is slow to remove the links of a destroyed namespace.
	unplug := func(name string) {
		if old, err := netlink.LinkByName(name); err == nil {
			_ = netlink.LinkDel(old)
		}
	}
	if err := inNetwork(host.Init, func() error { unplug(hostLink); return nil }); err != nil {
		return err
	}
	port := fmt.Sprintf("host-%s%d", host.Zone, host.Address.As4()[3])
	err = inNetwork(hub, func() error {
		unplug(port)
		bridge, err := netlink.LinkByName(bridgeName(host.Zone))
		if err != nil {
			return err
		}
		pair := netlink.NewVeth(netlink.NewLinkAttrs())
		pair.Name, pair.MasterIndex = port, bridge.Attrs().Index
		pair.PeerName, pair.PeerHardwareAddr, pair.PeerNamespace = hostLink, hardwareAddress(host.Address), netlink.NsFd(namespace.Fd())
		if err := netlink.LinkAdd(pair); err != nil {
			return fmt.Errorf("create a veth pair: %w", err)
		}
		return setLinkUp(port, netip.Addr{})
	})
	if err != nil {
		return err
	}
	return inNetwork(host.Init, func() error {
		if err := errors.Join(setLinkUp("lo", netip.Addr{}), setLinkUp(hostLink, host.Address)); err != nil {
			return err
		}
		return netlink.RouteReplace(&netlink.Route{Gw: zoneAddress(slices.Index(Zones, host.Zone), 1).AsSlice()})
	})
}

// Dial connects from the hub to an IP address and port in the network.
func (n Network) Dial(ctx context.Context, address string) (conn net.Conn, err error) {
	state, err := n.State()
	if err != nil {
		return nil, err
	}
	err = inNetwork(state.Hub, func() (err error) {
		conn, err = (&net.Dialer{}).DialContext(ctx, "tcp4", address)
		return err
	})
	return conn, err
}
