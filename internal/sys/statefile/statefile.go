// Package statefile reads and writes the JSON files in which Slipway keeps state on disk.
// Each file has a format version, and a reader rejects a version that is newer than its own.
package statefile

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"slipway.dev/slipway/internal/sys/atomicfile"
)

type envelope[T any] struct {
	FormatVersion int `json:"formatVersion"`
	State         T   `json:"state"`
}

// Write replaces a file atomically and durably. Only its owner may read it.
func Write[T any](path string, version int, state T) error {
	text, err := json.MarshalIndent(envelope[T]{version, state}, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(text, '\n'), 0o600)
}

// WriteUnsynced is like Write, for a file that must survive a crash of the process but not a power failure.
// The caller must be the only writer.
func WriteUnsynced[T any](path string, version int, state T) error {
	text, err := json.Marshal(envelope[T]{version, state})
	next := filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
	if err == nil {
		err = os.WriteFile(next, append(text, '\n'), 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(next, path)
}

// Read returns a file's state. It returns fs.ErrNotExist for a missing file.
func Read[T any](path string, version int) (state T, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return state, err
	}
	var file envelope[json.RawMessage]
	if err := json.Unmarshal(text, &file); err != nil {
		return state, fmt.Errorf("%s is damaged: %w", path, err)
	}
	switch {
	case file.FormatVersion < 1:
		return state, fmt.Errorf("%s is damaged: it has no formatVersion", path)
	case file.FormatVersion > version:
		return state, fmt.Errorf("%s has format version %d, and this Slipway reads up to %d; use a newer one", path, file.FormatVersion, version)
	}
	if err := json.Unmarshal(file.State, &state); err != nil {
		return state, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return state, nil
}
