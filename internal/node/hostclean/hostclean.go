// Package hostclean takes from a host all that it got as a node, and nothing else.
package hostclean

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"slipway.dev/slipway/internal/sys/statefile"
)

// The agent's systemd unit.
const (
	Unit     = "slipway-agent.service"
	UnitFile = "/etc/systemd/system/" + Unit
)

const formatVersion = 1

// made maps the path of each file that bootstrap data made to its SHA-256.
type made map[string]string

func readMade(dataDir string) (made, error) {
	files, err := statefile.Read[made](filepath.Join(dataDir, "made.json"), formatVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return made{}, nil
	}
	return files, err
}

// Remember has Clean remove a file, if it still has that content then.
func Remember(dataDir, path string, content []byte) error {
	files, err := readMade(dataDir)
	if err != nil {
		return err
	}
	files[path] = fmt.Sprintf("%x", sha256.Sum256(content))
	return statefile.Write(filepath.Join(dataDir, "made.json"), formatVersion, files)
}
