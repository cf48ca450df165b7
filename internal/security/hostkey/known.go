package hostkey

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// ErrUnknown means that known_hosts has no entry for a server.
var ErrUnknown = errors.New("it is not in known_hosts")

// Known is the content of known_hosts files.
type Known struct {
	callback ssh.HostKeyCallback
	// lines holds the lines of each file, by file name.
	lines map[string][]string
	// noKey is a key that no file has. The library lists an address's entries only in the error for a mismatched key.
	noKey ssh.PublicKey
}

// DefaultFiles returns the files that OpenSSH reads by default, if they exist. Under sudo they include those of the user who ran it.
func DefaultFiles() []string {
	var homes, files []string
	if own, err := os.UserHomeDir(); err == nil {
		homes = append(homes, own)
	}
	if caller, err := user.Lookup(os.Getenv("SUDO_USER")); err == nil && os.Geteuid() == 0 {
		homes = append(homes, caller.HomeDir)
	}
	for _, home := range slices.Compact(homes) {
		files = append(files, filepath.Join(home, ".ssh", "known_hosts"), filepath.Join(home, ".ssh", "known_hosts2"))
	}
	files = append(files, "/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")
	return slices.DeleteFunc(files, func(file string) bool {
		_, err := os.Stat(file)
		return errors.Is(err, os.ErrNotExist)
	})
}

// Load reads known_hosts files.
func Load(files ...string) (_ *Known, err error) {
	known := &Known{lines: map[string][]string{}}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		known.lines[file] = strings.Split(string(text), "\n")
	}
	if known.callback, err = knownhosts.New(files...); err != nil {
		return nil, fmt.Errorf("%w; correct or remove that line", err)
	}
	known.noKey, err = ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	return known, err
}

func (k *Known) check(address string, key ssh.PublicKey) error {
	return k.callback(strings.ToLower(address), &net.TCPAddr{}, key)
}

// entries returns the host keys of an address, the preferred type first, and the CAs that may sign one.
func (k *Known) entries(address string) (keys, authorities []knownhosts.KnownKey) {
	listed, ok := errors.AsType[*knownhosts.KeyError](k.check(address, k.noKey))
	if !ok {
		return nil, nil
	}
	for _, entry := range listed.Want {
		// The library does not distinguish CAs from host keys.
		line := strings.TrimSpace(k.lines[entry.Filename][entry.Line-1])
		if strings.HasPrefix(line, "@cert-authority") {
			authorities = append(authorities, entry)
		} else if k.revoked(address, entry.Key) == nil && rank(entry) >= 0 {
			keys = append(keys, entry)
		}
	}
	slices.SortStableFunc(keys, func(a, b knownhosts.KnownKey) int { return cmp.Compare(rank(a), rank(b)) })
	return keys, authorities
}

// rank is negative for a type of key that Slipway does not use.
func rank(entry knownhosts.KnownKey) int {
	return slices.Index(algorithms, algorithmsOf(entry.Key)[0])
}

func (k *Known) revoked(address string, key ssh.PublicKey) error {
	if found, ok := errors.AsType[*knownhosts.RevokedError](k.check(address, key)); ok {
		return fmt.Errorf("the key %s is revoked in %s", ssh.FingerprintSHA256(key), place(found.Revoked))
	}
	return nil
}

func place(entry knownhosts.KnownKey) string { return fmt.Sprintf("%s:%d", entry.Filename, entry.Line) }

// HostKey returns the preferred key that is listed for an address, or "".
func (k *Known) HostKey(address string) string {
	if keys, _ := k.entries(address); len(keys) > 0 {
		return Text(keys[0].Key)
	}
	return ""
}

// Covers reports whether a key or a CA is listed for an address.
func (k *Known) Covers(address string) bool {
	keys, authorities := k.entries(address)
	return len(keys)+len(authorities) > 0
}

// Algorithms returns the host key algorithms to request, starting with those that known_hosts can verify.
func (k *Known) Algorithms(address string) (preferred []string) {
	keys, authorities := k.entries(address)
	if len(authorities) > 0 {
		preferred = slices.Clone(certificateAlgorithms)
	}
	for _, entry := range keys {
		preferred = append(preferred, algorithmsOf(entry.Key)...)
	}
	return append(preferred, algorithms...)
}

// Verify checks the key or certificate that a server has offered, and returns it as a hostKey, even with ErrUnknown.
func (k *Known) Verify(address string, offered ssh.PublicKey) (hostKey string, err error) {
	key := plain(offered)
	if err := k.revoked(address, key); err != nil {
		return "", err
	}
	keys, authorities := k.entries(address)
	if certificate, ok := offered.(*ssh.Certificate); ok {
		if err := k.revoked(address, certificate.SignatureKey); err != nil {
			return "", fmt.Errorf("the CA of its certificate: %w", err)
		}
		invalid := k.check(address, certificate)
		if invalid == nil {
			return Text(key), nil
		}
		if len(keys) == 0 && len(authorities) > 0 {
			return "", fmt.Errorf("its certificate is not valid under the CA in %s: %w", place(authorities[0]), invalid)
		}
	}
	switch {
	case len(keys) == 0:
		return Text(key), ErrUnknown
	case !listed(keys, key):
		return "", fmt.Errorf("it offers the host key %s, but %s has %s; someone may be intercepting the connection. "+
			"If the server was reinstalled, remove the old key with `ssh-keygen -f %q -R %q`",
			ssh.FingerprintSHA256(key), place(keys[0]), ssh.FingerprintSHA256(keys[0].Key), keys[0].Filename, knownhosts.Normalize(address))
	}
	return Text(key), nil
}

func listed(keys []knownhosts.KnownKey, key ssh.PublicKey) bool {
	return slices.ContainsFunc(keys, func(entry knownhosts.KnownKey) bool { return bytes.Equal(entry.Key.Marshal(), key.Marshal()) })
}

// CheckRevoked refuses a hostKey that known_hosts has revoked.
func (k *Known) CheckRevoked(address, hostKey string) error {
	if key := parse(hostKey); key != nil {
		return k.revoked(address, key)
	}
	return nil
}

// CheckRecorded rejects a hostKey that is revoked, or for which known_hosts lists a different key of the same type.
func (k *Known) CheckRecorded(address, hostKey string) error {
	key := parse(hostKey)
	if key == nil {
		return nil
	}
	keys, _ := k.entries(address)
	keys = slices.DeleteFunc(keys, func(entry knownhosts.KnownKey) bool { return entry.Key.Type() != key.Type() })
	if len(keys) > 0 && !listed(keys, key) {
		return fmt.Errorf("the Host expects the key %s, but %s has %s; set hostKey to the right one",
			ssh.FingerprintSHA256(key), place(keys[0]), ssh.FingerprintSHA256(keys[0].Key))
	}
	return k.revoked(address, key)
}
