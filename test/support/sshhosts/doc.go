// Package sshhosts makes sandbox hosts that run a real OpenSSH server, to stand for people's own.
package sshhosts
