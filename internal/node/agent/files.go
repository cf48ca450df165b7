package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/hostclean"
	"slipway.dev/slipway/internal/sys/atomicfile"
	"slipway.dev/slipway/internal/sys/statefile"
)

// spareBlobsFor is how long a blob that no plan needs is kept: the plan that needs it may be on its way.
const spareBlobsFor = 24 * time.Hour

// placeFiles writes a plan's programs and files, and takes back those that only earlier plans had.
func (a *Agent) placeFiles(plan *agentapi.NodeConfig) error {
	// The record maps each path to the digest of the program that was copied there, if any.
	record := filepath.Join(a.options.DataDir, "owned.json")
	stored, err := statefile.Read[map[string]string](record, stateVersion)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	owned := map[string]string{}
	maps.Copy(owned, stored)
	save := func() error {
		if maps.Equal(owned, stored) {
			return nil
		}
		stored = maps.Clone(owned)
		return statefile.Write(record, stateVersion, owned)
	}
	originals, err := hostclean.OpenOriginals(a.options.DataDir)
	if err != nil {
		return err
	}
	for _, file := range plan.Files {
		if _, known := stored[file.Path]; !known {
			if err := originals.Keep(file.Path); err != nil {
				return err
			}
		}
	}
	paths := plan.Paths()
	for _, path := range paths {
		owned[path] = stored[path]
	}
	if err := save(); err != nil {
		return err
	}
	// These go first, since one may be where the plan needs a directory.
	for path := range owned {
		if !slices.Contains(paths, path) {
			if err := originals.Restore(path); err != nil {
				return err
			}
			delete(owned, path)
		}
	}
	if err := save(); err != nil {
		return err
	}
	if err := originals.Forget(func(path string) bool { return slices.Contains(paths, path) }); err != nil {
		return err
	}
	// Files that are synced at once share the disk's waits.
	var writes errgroup.Group
	writes.SetLimit(16)
	for _, file := range plan.Files {
		writes.Go(func() error { return placeFile(file) })
	}
	for _, program := range plan.Programs {
		had := owned[program.Path]
		if filepath.Dir(program.Path) != a.binDir() {
			owned[program.Path] = program.SHA256
		}
		writes.Go(func() error {
			if err := a.placeProgram(program, had); err != nil {
				return fmt.Errorf("install %s: %w", program.Path, err)
			}
			return nil
		})
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	return save()
}

// placeProgram links a program into the agent's own directory, and copies it to
// any other. Those, such as CNI's, are shared: pods mount them and put their own builds there.
func (a *Agent) placeProgram(program agentapi.Program, had string) error {
	blob, _ := a.blobPath(program.SHA256)
	if err := os.MkdirAll(filepath.Dir(program.Path), 0o755); err != nil {
		return err
	}
	if filepath.Dir(program.Path) == a.binDir() {
		return symlink(blob, program.Path)
	}
	if _, err := os.Stat(program.Path); err == nil && had == program.SHA256 {
		return nil
	}
	content, err := os.Open(blob)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	return atomicfile.WriteFrom(program.Path, content, 0o755)
}

func symlink(target, path string) error {
	if now, err := os.Readlink(path); err == nil && now == target {
		return nil
	}
	next := path + ".next"
	_ = os.Remove(next)
	if err := os.Symlink(target, next); err != nil {
		return err
	}
	return os.Rename(next, path)
}

func inPlace(file agentapi.File) bool {
	if info, err := os.Lstat(file.Path); err != nil || info.Mode() != file.Mode {
		return false
	}
	content, err := os.ReadFile(file.Path)
	return err == nil && bytes.Equal(content, file.Content)
}

// noteDrift records what is about to be put back of a plan that has been in place.
func (a *Agent) noteDrift(plan *agentapi.NodeConfig, hash string) {
	const kept = 20
	var paths []string
	for _, file := range plan.Files {
		if !inPlace(file) {
			paths = append(paths, file.Path)
		}
	}
	for _, program := range plan.Programs {
		blob, _ := a.blobPath(program.SHA256)
		target, _ := os.Readlink(program.Path)
		if _, err := os.Stat(program.Path); err != nil || filepath.Dir(program.Path) == a.binDir() && target != blob {
			paths = append(paths, program.Path)
		}
	}
	a.note(func() {
		for _, path := range paths {
			if a.placed == hash {
				logrus.Warnf("%s was changed or deleted, and is put back", path)
				a.drift = append(a.drift[max(0, len(a.drift)-kept+1):], agentapi.Drift{Path: path, At: time.Now().UTC()})
			}
		}
	})
}

func placeFile(file agentapi.File) error {
	if inPlace(file) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(file.Path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(file.Path, file.Content, file.Mode)
}

func (a *Agent) collectBlobs(plan *agentapi.NodeConfig) error {
	entries, err := os.ReadDir(string(a.blobs))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	needed := append(plan.Blobs(), a.options.SHA256)
	for _, entry := range entries {
		if info, statErr := entry.Info(); statErr == nil && time.Since(info.ModTime()) > spareBlobsFor && !slices.Contains(needed, entry.Name()) {
			err = errors.Join(err, os.Remove(a.blobs.Path(entry.Name())))
		}
	}
	return err
}
