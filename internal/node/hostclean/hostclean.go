// Package hostclean removes everything that was installed on a host to make it a node, and nothing else.
package hostclean

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/sys/statefile"
)

// The agent's systemd unit.
const (
	Unit     = "slipway-agent.service"
	UnitFile = "/etc/systemd/system/" + Unit
)

const formatVersion = 1

// createdFiles maps the path of each file that bootstrap data or the agent created to its SHA-256.
type createdFiles map[string]string

func readCreated(dataDir string) (createdFiles, error) {
	files, err := statefile.Read[createdFiles](filepath.Join(dataDir, "made.json"), formatVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return createdFiles{}, nil
	}
	return files, err
}

// Remember records a file for Clean to remove, if it still has this content by then.
func Remember(dataDir, path string, content []byte) error {
	files, err := readCreated(dataDir)
	if err != nil {
		return err
	}
	files[path] = fmt.Sprintf("%x", sha256.Sum256(content))
	return statefile.Write(filepath.Join(dataDir, "made.json"), formatVersion, files)
}

// removeUnchanged deletes the files that were passed to Remember, unless someone has edited them since.
func removeUnchanged(dataDir string) error {
	files, err := readCreated(dataDir)
	for path, digest := range files {
		if now, _, _ := blobs.Sum(path); now == digest {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}
