package hostkey

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/crypto/ssh"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// probeTimeout bounds the wait for one server, its bastion included.
const probeTimeout = 10 * time.Second

var errKeySeen = errors.New("the host key has been seen")

// Bastion is a jump host. Its HostKey must be set.
type Bastion struct {
	v1.SSHLogin
	Signer ssh.Signer
}

// Offered returns the key or certificate that a server authenticates with. It does not log in to the server. via may be nil.
func Offered(ctx context.Context, address string, algorithms []string, via *Bastion) (offered ssh.PublicKey, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if via != nil {
		bastion, err := via.login(ctx)
		if err != nil {
			return nil, fmt.Errorf("its bastion: %w", err)
		}
		dial = bastion.DialContext
	}
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	remember := func(_ string, _ net.Addr, key ssh.PublicKey) error {
		offered = key
		return errKeySeen
	}
	_, _, _, err = ssh.NewClientConn(conn, address, &ssh.ClientConfig{HostKeyAlgorithms: algorithms, HostKeyCallback: remember})
	if !errors.Is(err, errKeySeen) {
		return nil, err
	}
	return offered, nil
}

// login returns a connection that lasts until ctx ends.
func (b Bastion) login(ctx context.Context) (*ssh.Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", Address(b.SSHLogin))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	verify := func(_ string, _ net.Addr, key ssh.PublicKey) error {
		if ssh.FingerprintSHA256(key) != Fingerprint(b.HostKey) {
			return fmt.Errorf("it offers the host key %s, and %s is expected", ssh.FingerprintSHA256(key), Fingerprint(b.HostKey))
		}
		return nil
	}
	config := &ssh.ClientConfig{User: b.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(b.Signer)}, HostKeyAlgorithms: Algorithms(b.HostKey), HostKeyCallback: verify}
	transport, channels, requests, err := ssh.NewClientConn(conn, Address(b.SSHLogin), config)
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(transport, channels, requests), nil
}
