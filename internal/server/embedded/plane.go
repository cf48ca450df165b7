// Package embedded is the embedded management plane: an etcd, an API server, the
// controllers that owner references and namespaces need, and the Slipway server.
// They run in the background, listen on loopback only, and keep their files in the state directory.
package embedded

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/node/supervisor"
	"slipway.dev/slipway/internal/sys/home"
	"slipway.dev/slipway/internal/sys/loopback"
	"slipway.dev/slipway/internal/sys/process"
	"slipway.dev/slipway/internal/sys/statefile"
)

const (
	formatVersion = 1
	// stateVersion is the format version of stateFile. It is 2, so that a Slipway which cannot decrypt Secrets refuses the directory.
	stateVersion = 2
	stateFile    = "plane.json"
)

// Plane is the embedded management plane of one state directory.
type Plane struct{ Home home.Dir }

// State is what the state file records about the management plane.
type State struct {
	// Version is the Kubernetes version of its API server.
	Version string `json:"version"`
	// Programs maps slipway, kube-apiserver and kube-controller-manager to their binaries.
	Programs map[string]string `json:"programs"`
	Ports    Ports             `json:"ports"`
	// Environment identifies the variables that the server was given.
	Environment string           `json:"environment,omitempty"`
	Supervisor  process.Identity `json:"supervisor,omitzero"`
	Encryption  Encryption       `json:"encryption,omitzero"`
}

// Ports are on 127.0.0.1. They are kept from one start to the next while they are free.
type Ports struct {
	Etcd     int `json:"etcd"`
	EtcdPeer int `json:"etcdPeer"`
	API      int `json:"api"`
	// Server has the Slipway server's metrics and health checks.
	Server int `json:"server"`
}

func (p Plane) path(parts ...string) string {
	return filepath.Join(append([]string{p.Home.Plane()}, parts...)...)
}

// LogDir holds a log for each process.
func (p Plane) LogDir() string { return p.path("logs") }

// BackupDir holds the local backups.
func (p Plane) BackupDir() string { return p.path("backups") }

// BackupKey is the file with the key that decrypts them.
func (p Plane) BackupKey() string { return p.path("pki", "backup.key") }

// Binary is the Slipway binary that the management plane runs.
func (p Plane) Binary() string { return p.path("bin", Server) }

// Client returns a client with an administrator's credentials.
func (p Plane) Client() (*client.Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", p.Home.Kubeconfig())
	if err != nil {
		return nil, err
	}
	return client.New(config)
}

// State reads the state file. It returns fs.ErrNotExist if the management plane has never been started.
func (p Plane) State() (State, error) {
	return statefile.Read[State](p.path(stateFile), stateVersion)
}

func (p Plane) save(state State) error {
	return statefile.Write(p.path(stateFile), stateVersion, state)
}

func (p Plane) supervisor() *supervisor.Supervisor {
	return supervisor.New(supervisor.Options{StateDir: p.path("processes"), LogDir: p.LogDir(), Path: os.Getenv("PATH")})
}

// Prepare finds ports for a stopped management plane, and writes its files.
func (p Plane) Prepare(state *State) error {
	ports := &state.Ports
	if err := loopback.Ports(&ports.Etcd, &ports.EtcdPeer, &ports.API, &ports.Server); err != nil {
		return err
	}
	if err := etcdParent(p.path()).undoHalfReplacement(); err != nil {
		return err
	}
	return p.writeFiles(state)
}

func (p Plane) writeFiles(state *State) error {
	for _, dir := range []string{"pki", "bin", "logs"} {
		if err := os.MkdirAll(p.path(dir), 0o700); err != nil {
			return fmt.Errorf("create the state directory: %w", err)
		}
	}
	if err := p.ensureKey(state); err != nil {
		return err
	}
	// The links give the processes their usual names.
	for name, binary := range state.Programs {
		if now, _ := os.Readlink(p.path("bin", name)); now != binary {
			if err := errors.Join(os.RemoveAll(p.path("bin", name)), os.Symlink(binary, p.path("bin", name))); err != nil {
				return err
			}
		}
	}
	if err := writeCredentials(p.Home, state.Ports, time.Now()); err != nil {
		return fmt.Errorf("write the management plane's credentials: %w", err)
	}
	return p.save(*state)
}

func url(scheme string, port int) string { return fmt.Sprintf("%s://127.0.0.1:%d", scheme, port) }
