// Package home names the parts of the state directory, SLIPWAY_HOME.
package home

import (
	"fmt"
	"os"
	"path/filepath"
)

// Dir is a state directory, as an absolute path.
type Dir string

// Find returns SLIPWAY_HOME, else /var/lib/slipway-home for root, else
// ~/.slipway. Root's directory is outside /root, so that it is the same with and without sudo -H.
func Find() (Dir, error) {
	if dir := os.Getenv("SLIPWAY_HOME"); dir != "" {
		absolute, err := filepath.Abs(dir)
		return Dir(absolute), err
	}
	if os.Geteuid() == 0 {
		return "/var/lib/slipway-home", nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("find the state directory: %w; set SLIPWAY_HOME", err)
	}
	return Dir(filepath.Join(user, ".slipway")), nil
}

// Plane holds the embedded management plane.
func (d Dir) Plane() string { return filepath.Join(string(d), "plane") }

// Kubeconfig is the administrator's kubeconfig for the embedded management plane.
func (d Dir) Kubeconfig() string { return filepath.Join(d.Plane(), "kubeconfig") }

// Sandbox holds the sandbox driver's hosts.
func (d Dir) Sandbox() string { return filepath.Join(string(d), "sandbox") }

// Simulated holds the simulated driver's machines.
func (d Dir) Simulated() string { return filepath.Join(string(d), "simulated") }

// ServerLock is held by the one server that uses the directory.
func (d Dir) ServerLock() string { return filepath.Join(string(d), "server.lock") }

// Docker records the Docker engine that holds the docker driver's containers.
func (d Dir) Docker() string { return filepath.Join(string(d), "docker.json") }
