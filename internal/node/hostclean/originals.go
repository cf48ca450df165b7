package hostclean

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"syscall"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/sys/atomicfile"
	"slipway.dev/slipway/internal/sys/statefile"
)

const maxOriginalBytes = 16 << 20

// original is what a host had at a path before a node config overwrote it.
type original struct {
	// Existed is false if there was no file. Link is the target, if there was a symbolic link.
	Existed bool        `json:"existed,omitempty"`
	Link    string      `json:"link,omitempty"`
	Content []byte      `json:"content,omitempty"`
	Mode    fs.FileMode `json:"mode,omitempty"`
	UID     int         `json:"uid,omitempty"`
	GID     int         `json:"gid,omitempty"`
}

// Originals keeps the files that a node config has overwritten.
type Originals struct {
	record string
	byPath map[string]original
}

// OpenOriginals reads the record in an agent's directory.
func OpenOriginals(dataDir string) (o *Originals, err error) {
	o = &Originals{record: filepath.Join(dataDir, "originals.json")}
	if o.byPath, err = statefile.Read[map[string]original](o.record, formatVersion); errors.Is(err, fs.ErrNotExist) {
		o.byPath, err = map[string]original{}, nil
	}
	return o, err
}

// Keep records what is at a path that is about to be written for the first time. It fails if it could not restore that later.
func (o *Originals) Keep(path string) error {
	was, err := readOriginal(path)
	if err != nil || !was.Existed && agentapi.InNodeDirs(path) {
		return err
	}
	o.byPath[path] = was
	return statefile.Write(o.record, formatVersion, o.byPath)
}

func readOriginal(path string) (was original, err error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return was, nil
	case err != nil:
		return was, err
	case info.Mode()&fs.ModeSymlink != 0:
		was.Link, err = os.Readlink(path)
	case !info.Mode().IsRegular() || info.Size() > maxOriginalBytes:
		return was, fmt.Errorf("%s already exists, and could not be restored later because it is not a regular file of up to %d MiB", path, maxOriginalBytes>>20)
	default:
		was.Content, err = os.ReadFile(path)
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		was.UID, was.GID = int(owner.Uid), int(owner.Gid)
	}
	was.Existed, was.Mode = true, info.Mode()
	return was, err
}

// Restore returns a path to its state before Keep, and removes the file if there was none.
// It writes only if something differs, because the path may be unwritable and the node config's file never written.
func (o *Originals) Restore(path string) error {
	was := o.byPath[path]
	if _, err := os.Lstat(path); !was.Existed && err != nil {
		return nil //nolint:nilerr // A path that cannot be read was not written either.
	} else if !was.Existed {
		return os.Remove(path)
	}
	now, _ := readOriginal(path)
	if now.Mode != was.Mode || now.Link != was.Link || !bytes.Equal(now.Content, was.Content) {
		if err := was.write(path); err != nil {
			return err
		}
		now, _ = readOriginal(path)
	}
	if now.UID == was.UID && now.GID == was.GID {
		return nil
	}
	return os.Lchown(path, was.UID, was.GID)
}

func (was original) write(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if was.Link == "" {
		return atomicfile.Write(path, was.Content, was.Mode)
	}
	return atomicfile.Symlink(was.Link, path)
}

// Forget drops the records of the paths that the node config no longer owns.
func (o *Originals) Forget(owned func(path string) bool) error {
	before := len(o.byPath)
	maps.DeleteFunc(o.byPath, func(path string, _ original) bool { return !owned(path) })
	if len(o.byPath) == before {
		return nil
	}
	return statefile.Write(o.record, formatVersion, o.byPath)
}

// RestoreAll restores every path outside the node's own directories that a node config has written.
func (o *Originals) RestoreAll() (err error) {
	for path := range o.byPath {
		if !agentapi.InNodeDirs(path) {
			err = errors.Join(err, o.Restore(path))
		}
	}
	return err
}
