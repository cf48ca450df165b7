// Package sshhosts creates sandbox hosts that run a real OpenSSH server, to simulate users' own servers.
package sshhosts
