// Package sshserver is an SSH server on loopback for tests of host keys. It runs no command.
package sshserver

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"

	"slipway.dev/slipway/internal/sys/loopback"
)

// Server is a running SSH server.
type Server struct {
	Port    int
	Address string
	// Logins counts the attempts to authenticate.
	Logins atomic.Int32
	// Authorized, if set, is the fingerprint of the only key that may log in.
	Authorized atomic.Pointer[string]
	// Behind, if set, is the destination of all forwarded connections, as on a bastion.
	Behind atomic.Pointer[Server]
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newPrivateKey() ed25519.PrivateKey {
	seed := make([]byte, ed25519.SeedSize)
	must(rand.Read(seed))
	return ed25519.NewKeyFromSeed(seed)
}

// Ed25519 returns a new key.
func Ed25519() ssh.Signer { return must(ssh.NewSignerFromKey(newPrivateKey())) }

// ECDSA returns a new key.
func ECDSA() ssh.Signer {
	return must(ssh.NewSignerFromKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
}

// PrivateKey returns a new private key in its file format.
func PrivateKey() string {
	return string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(newPrivateKey(), ""))))
}

// Start starts a server with the given host keys. It runs until the test ends.
func Start(t *testing.T, hostKeys ...ssh.Signer) *Server {
	t.Helper()
	listener, err := loopback.Listen(0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	s := &Server{Port: loopback.Port(listener), Address: fmt.Sprint("127.0.0.1:", loopback.Port(listener))}
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		s.Logins.Add(1)
		if only := s.Authorized.Load(); only != nil && *only != ssh.FingerprintSHA256(key) {
			return nil, errors.New("another key")
		}
		return &ssh.Permissions{}, nil
	}}
	for _, key := range hostKeys {
		config.AddHostKey(key)
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.serve(conn, config)
		}
	}()
	return s
}

func (s *Server) serve(conn net.Conn, config *ssh.ServerConfig) {
	defer func() { _ = conn.Close() }()
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for request := range channels {
		if behind := s.Behind.Load(); behind != nil && request.ChannelType() == "direct-tcpip" {
			go forward(request, behind.Address)
		} else {
			_ = request.Reject(ssh.Prohibited, "this server runs nothing")
		}
	}
}

func forward(request ssh.NewChannel, address string) {
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	defer func() { _ = channel.Close() }()
	go ssh.DiscardRequests(requests)
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	go func() { _, _ = io.Copy(channel, conn) }()
	_, _ = io.Copy(conn, channel)
}
