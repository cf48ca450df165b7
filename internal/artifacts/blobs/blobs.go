// Package blobs is a content-addressed store of files, named by their SHA-256.
package blobs

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"slipway.dev/slipway/internal/sys/atomicfile"
)

// ErrMismatch means that content does not have the expected digest.
var ErrMismatch = errors.New("checksum mismatch")

var digestForm = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Valid reports whether text is a SHA-256 in lower-case hexadecimal, and so is safe in a path.
func Valid(digest string) bool { return digestForm.MatchString(digest) }

// Dir is a directory of blobs. They hold nothing secret, and are readable and executable by everyone,
// because the root user of a sandbox host is an unprivileged user on this machine.
type Dir string

// Path returns the path of a blob, which does not have to exist.
func (d Dir) Path(digest string) string { return filepath.Join(string(d), digest) }

// Has reports whether a blob exists.
func (d Dir) Has(digest string) bool {
	if !Valid(digest) {
		return false
	}
	_, err := os.Stat(d.Path(digest))
	return err == nil
}

// Make creates the directory, and makes it readable by everyone.
func (d Dir) Make() error {
	if err := os.MkdirAll(string(d), 0o755); err != nil {
		return err
	}
	if info, err := os.Stat(string(d)); err != nil || info.Mode().Perm()&0o055 == 0o055 {
		return err
	}
	return os.Chmod(string(d), 0o755)
}

// Put stores the content of r. If want is set and the content has another digest, it stores nothing and returns ErrMismatch.
func (d Dir) Put(r io.Reader, want string) (digest string, size int64, err error) {
	if err := d.Make(); err != nil {
		return "", 0, err
	}
	tmp, err := os.CreateTemp(string(d), ".incoming-*")
	if err != nil {
		return "", 0, err
	}
	defer func() { _ = os.Remove(tmp.Name()) }()
	hash := sha256.New()
	size, err = io.Copy(io.MultiWriter(tmp, hash), r)
	if err := errors.Join(err, tmp.Chmod(0o555), tmp.Sync(), tmp.Close()); err != nil {
		return "", 0, err
	}
	digest = hex.EncodeToString(hash.Sum(nil))
	if want != "" && digest != want {
		return "", 0, fmt.Errorf("%w: the SHA-256 is %s, not %s", ErrMismatch, digest, want)
	}
	if err := os.Rename(tmp.Name(), d.Path(digest)); err != nil {
		return "", 0, err
	}
	// A node config, or the link to the agent, must not outlast the blob that it names in a power failure.
	return digest, size, atomicfile.SyncDir(string(d))
}

// PutFile stores a copy of a file, unless the blob already exists.
func (d Dir) PutFile(path string) (digest string, size int64, err error) {
	digest, size, err = Sum(path)
	if err != nil {
		return "", 0, err
	}
	if info, err := os.Stat(d.Path(digest)); err == nil && info.Size() == size {
		return digest, size, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer func() { _ = file.Close() }()
	return d.Put(file, digest)
}

// Sum returns a file's SHA-256 and size.
func Sum(path string) (digest string, size int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	size, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), size, err
}
