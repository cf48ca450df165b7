// Package loopback finds ports on 127.0.0.1 that can be kept across restarts.
package loopback

import (
	"fmt"
	"math/rand/v2"
	"net"
)

// This range is below the ephemeral ports of outgoing connections, so a
// port is unlikely to be taken while its owner is stopped.
const (
	firstPort = 20000
	lastPort  = 29999
)

// Listen listens on the preferred port, or on another if that is 0 or taken.
func Listen(preferred int) (listener *net.TCPListener, err error) {
	port := preferred
	for range 100 {
		if port != 0 {
			if listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}); err == nil {
				return listener, nil
			}
		}
		port = firstPort + rand.IntN(lastPort-firstPort+1)
	}
	return nil, fmt.Errorf("find a free port on 127.0.0.1: %w", err)
}

// Port returns the port of a TCP listener.
func Port(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// Ports replaces each port that is 0 or taken with a free one. The resulting ports are all different.
func Ports(ports ...*int) error {
	for _, port := range ports {
		listener, err := Listen(*port)
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }()
		*port = Port(listener)
	}
	return nil
}
