// Package hostkey reads the host key that an SSH server offers, and checks it against the user's known_hosts files.
package hostkey

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// algorithms are in the order in which OpenSSH prefers them.
var algorithms = []string{
	ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256,
}

var certificateAlgorithms = []string{
	ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoECDSA384v01, ssh.CertAlgoECDSA521v01, ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01,
}

// Address returns a login's host and port.
func Address(login v1.SSHLogin) string {
	return net.JoinHostPort(login.Address, strconv.Itoa(int(login.Port)))
}

// Text formats a key as the value of a Host's hostKey.
func Text(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// parse returns the key in a hostKey, or nil if that is a fingerprint or empty.
func parse(hostKey string) ssh.PublicKey {
	key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(hostKey))
	return key
}

// Fingerprint returns the fingerprint of a hostKey, which is either a key or already a fingerprint.
func Fingerprint(hostKey string) string {
	if key := parse(hostKey); key != nil {
		return ssh.FingerprintSHA256(key)
	}
	return strings.TrimSpace(hostKey)
}

// Algorithms returns the host key algorithms to request: that of the hostKey first, and then OpenSSH's order.
func Algorithms(hostKey string) []string {
	if key := parse(hostKey); key != nil {
		return slices.Concat(algorithmsOf(key), algorithms)
	}
	return algorithms
}

func algorithmsOf(key ssh.PublicKey) []string {
	if key.Type() == ssh.KeyAlgoRSA {
		return []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	}
	return []string{key.Type()}
}

// plain returns the key inside a certificate, or any other key unchanged.
func plain(key ssh.PublicKey) ssh.PublicKey {
	if certificate, ok := key.(*ssh.Certificate); ok {
		return certificate.Key
	}
	return key
}
