package sandbox

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Lacks reports whether a file is known to be missing in a running host. The path must have no symbolic links.
// A shared directory that was deleted and created again outside stays empty in the host until it restarts.
func (h Host) Lacks(path string) bool {
	state, err := h.State()
	if err != nil || !state.Booted || !state.Running() {
		return false
	}
	_, err = os.Lstat(filepath.Join(fmt.Sprintf("/proc/%d/root", state.Init.PID), path))
	return errors.Is(err, fs.ErrNotExist)
}

// openRoot opens the host's file system so that no symbolic link can escape it.
func (h Host) openRoot() (*os.Root, HostState, error) {
	state, err := h.State()
	if err != nil {
		return nil, state, err
	}
	root, err := os.OpenRoot(h.RootDir())
	return root, state, err
}

// ReplaceLink replaces a symbolic link in the host with a copy of a binary. It leaves any other kind of file alone.
func (h Host) ReplaceLink(path, binary string) error {
	root, state, err := h.openRoot()
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	defer lock(h.dir)()
	name := filepath.Clean("/" + path)[1:]
	if info, err := root.Lstat(name); err != nil || info.Mode()&fs.ModeSymlink == 0 {
		return err
	}
	source, err := os.Open(binary)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	partial := name + ".partial"
	if err := root.RemoveAll(partial); err != nil {
		return err
	}
	copied, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, source)
	if err := errors.Join(err, copied.Chown(state.RootID, state.RootID), copied.Close()); err != nil {
		return err
	}
	return root.Rename(partial, name)
}
