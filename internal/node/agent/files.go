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

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/hostclean"
	"slipway.dev/slipway/internal/sys/atomicfile"
	"slipway.dev/slipway/internal/sys/statefile"
)

// unusedBlobTTL is how long an unused blob is kept, because blobs are uploaded before the node config that needs them.
const unusedBlobTTL = 24 * time.Hour

// installer writes the binaries and files of a node config to the host.
type installer struct {
	dataDir            string
	blobs, sharedBlobs blobs.Dir
}

func (in installer) binDir() string { return filepath.Join(in.dataDir, "bin") }

// placeFiles writes a node config's binaries and files, and removes or restores those that only earlier configs had.
func (in installer) placeFiles(config *agentapi.NodeConfig) error {
	// The record maps each path that the agent owns to the digest of the binary that was copied there, if any.
	record := filepath.Join(in.dataDir, "owned.json")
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
	originals, err := hostclean.OpenOriginals(in.dataDir)
	if err != nil {
		return err
	}
	for _, file := range config.Files {
		if _, known := stored[file.Path]; !known {
			if err := originals.Keep(file.Path); err != nil {
				return err
			}
		}
	}
	paths := config.Paths()
	for _, path := range paths {
		owned[path] = stored[path]
	}
	if err := save(); err != nil {
		return err
	}
	// Remove obsolete files first, because one may be where the new config needs a directory.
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
	// Write concurrently, so that the fsync calls overlap.
	var writes errgroup.Group
	writes.SetLimit(16)
	for _, file := range config.Files {
		writes.Go(func() error { return placeFile(file) })
	}
	for _, program := range config.Programs {
		had := owned[program.Path]
		if filepath.Dir(program.Path) != in.binDir() {
			owned[program.Path] = program.SHA256
		}
		writes.Go(func() error {
			if err := in.placeProgram(program, had); err != nil {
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

// placeProgram links a binary into the agent's own bin directory, and copies it into any other directory.
// Those directories, such as CNI's, are shared: pods mount them and install their own builds there.
func (in installer) placeProgram(program agentapi.Program, had string) error {
	blob, _ := in.blobPath(program.SHA256)
	if err := os.MkdirAll(filepath.Dir(program.Path), 0o755); err != nil {
		return err
	}
	if filepath.Dir(program.Path) == in.binDir() {
		return atomicfile.Symlink(blob, program.Path)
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

func inPlace(file agentapi.File) bool {
	if info, err := os.Lstat(file.Path); err != nil || info.Mode() != file.Mode {
		return false
	}
	content, err := os.ReadFile(file.Path)
	return err == nil && bytes.Equal(content, file.Content)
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

// collectBlobs deletes the old blobs that neither the node config nor the running agent needs.
func (in installer) collectBlobs(config *agentapi.NodeConfig, agentDigest string) error {
	entries, err := os.ReadDir(string(in.blobs))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	needed := append(config.Blobs(), agentDigest)
	for _, entry := range entries {
		if info, statErr := entry.Info(); statErr == nil && time.Since(info.ModTime()) > unusedBlobTTL && !slices.Contains(needed, entry.Name()) {
			err = errors.Join(err, os.Remove(in.blobs.Path(entry.Name())))
		}
	}
	return err
}

func (in installer) blobPath(digest string) (string, bool) {
	if in.sharedBlobs.Has(digest) {
		return in.sharedBlobs.Path(digest), true
	}
	return in.blobs.Path(digest), in.blobs.Has(digest)
}
