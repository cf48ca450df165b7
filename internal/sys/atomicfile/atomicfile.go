// Package atomicfile replaces files durably: after a crash or a power failure, a file has its old content or its new content.
//
// It calls renameio, whose defaults do not suit keys and state. By default renameio keeps the mode of an existing file,
// applies the umask, writes to $TMPDIR (where the file gets that directory's SELinux label), and never syncs the directory.
package atomicfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Write replaces the file or symbolic link at path with a file of exactly the given mode. The directory must exist.
func Write(path string, content []byte, mode fs.FileMode) error {
	return WriteFrom(path, bytes.NewReader(content), mode)
}

// WriteFrom is like Write but reads the content from r. If reading fails, the old file stays.
func WriteFrom(path string, r io.Reader, mode fs.FileMode) error {
	if err := replace(path, r, mode); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return SyncDir(filepath.Dir(path))
}

// Symlink replaces the file or symbolic link at path with a link to target, unless it is that link already.
func Symlink(target, path string) error {
	if now, err := os.Readlink(path); err == nil && now == target {
		return nil
	}
	if err := renameio.Symlink(target, path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the renames in a directory survive a power failure.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func replace(path string, r io.Reader, mode fs.FileMode) error {
	file, err := renameio.TempFile(filepath.Dir(path), path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	_, err = io.Copy(file, r)
	if err = errors.Join(err, file.Chmod(mode)); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
