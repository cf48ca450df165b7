// Package agent is the node agent: it stores the plan that it is given, and
// keeps its host so whether or not the management server is there.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	etcdversion "go.etcd.io/etcd/api/v3/version"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/supervisor"
	"slipway.dev/slipway/internal/sys/statefile"
)

const (
	stateVersion = 1
	systemPath   = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Options say where an agent keeps its files.
type Options struct {
	DataDir, LogDir string
	// SharedBlobs need no upload. The directory need not exist.
	SharedBlobs blobs.Dir
	// SHA256 is the digest of the program that runs.
	SHA256 string
	BootID string
	// Replace runs another agent program in place of this process.
	Replace func(program string) error
}

// Agent implements agentapi.Agent for the host that it runs on.
type Agent struct {
	options    Options
	facts      agentapi.Facts
	blobs      blobs.Dir
	supervisor *supervisor.Supervisor
	wake       chan struct{}

	// Each of these lets one such job run at a time.
	scanning, saving, resetting sync.Mutex
	// defragmentations counts those that are running, during which etcd answers no read.
	defragmentations atomic.Int32

	mu   sync.Mutex
	plan *agentapi.NodeConfig
	hash string
	// placed and loaded are the hashes of the plans whose files are in place and whose images are loaded.
	placed, loaded string
	// failure is why the last try at the plan failed, and networkProblem why the pod network does not work.
	failure, networkProblem string
	// tries counts the failures in a row.
	tries int
	// jobs are by name, until their outcome is reported.
	jobs            map[string]*job
	snapshots       []agentapi.Snapshot
	snapshotProblem string
	reset           resetRecord
	// haltedFor is the restore that the supervisor has been told of.
	haltedFor string
	drift     []agentapi.Drift
}

// New returns an agent with the plan that it last stored.
func New(options Options) (*Agent, error) {
	a := &Agent{options: options, facts: gatherFacts(), blobs: blobs.Dir(filepath.Join(options.DataDir, "blobs")), wake: make(chan struct{}, 1), jobs: map[string]*job{}}
	a.supervisor = supervisor.New(supervisor.Options{
		StateDir: filepath.Join(options.DataDir, "processes"),
		LogDir:   options.LogDir,
		Path:     a.binDir() + ":" + systemPath,
	})
	if err := errors.Join(os.MkdirAll(options.DataDir, 0o755), os.MkdirAll(options.LogDir, 0o700)); err != nil {
		return nil, err
	}
	var err error
	if a.reset, err = statefile.Read[resetRecord](a.resetFile(), stateVersion); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	a.scanSnapshots()
	plan, err := statefile.Read[agentapi.NodeConfig](a.planFile(), stateVersion)
	if err == nil {
		a.plan, a.hash = &plan, plan.Hash()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return a, nil
}

func (a *Agent) binDir() string   { return filepath.Join(a.options.DataDir, "bin") }
func (a *Agent) planFile() string { return filepath.Join(a.options.DataDir, "plan.json") }

func (a *Agent) current() (plan *agentapi.NodeConfig, hash string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.plan, a.hash
}

func (a *Agent) note(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

// Status implements agentapi.Agent.
func (a *Agent) Status(context.Context) (agentapi.Status, error) {
	a.mu.Lock()
	status := agentapi.Status{Facts: a.facts, AgentSHA256: a.options.SHA256, NodeConfigHash: a.hash, Error: a.failure, BootID: a.options.BootID, Held: a.held()}
	status.Snapshots, status.SnapshotProblem, status.Restored, status.Drift = a.snapshots, a.snapshotProblem, a.reset.Wiped, slices.Clone(a.drift)
	plan, placed, loaded, networkProblem := a.plan, a.placed == a.hash, a.loaded == a.hash, a.networkProblem
	a.mu.Unlock()
	status.KeepsOriginals, status.EtcdVersion = true, etcdversion.Version
	status.EncryptsSnapshots = true
	status.SuspendsAPIServer = true
	status.Defragmenting = a.defragmentations.Load() > 0
	// A name that cannot be read is reported as none.
	status.Hostname, _ = os.Hostname()
	var disk syscall.Statfs_t
	if syscall.Statfs(a.options.DataDir, &disk) == nil {
		status.FreeBytes = disk.Bavail * uint64(disk.Bsize)
	}
	_, absent := os.Stat(filepath.Join(agentapi.EtcdDir, "member", "wal"))
	if status.HasEtcdData = absent == nil; plan == nil {
		return status, nil
	}
	status.Identities, status.Epoch = plan.Identities(), plan.Epoch
	// Until the files are in place, the supervisor's word is about an older plan.
	if !placed {
		status.WaitingFor = "its files to be written"
		return status, nil
	}
	if status.Error == "" {
		status.Error = networkProblem
	}
	status.Processes = a.supervisor.Status()
	if i := slices.IndexFunc(status.Processes, func(p agentapi.ProcessStatus) bool { return !p.Current }); i >= 0 {
		status.WaitingFor = status.Processes[i].Name + " to start"
	} else if !loaded {
		status.WaitingFor = "its images to load"
	}
	status.Applied = status.WaitingFor == ""
	return status, nil
}

func (a *Agent) blobPath(digest string) (string, bool) {
	if a.options.SharedBlobs.Has(digest) {
		return a.options.SharedBlobs.Path(digest), true
	}
	return a.blobs.Path(digest), a.blobs.Has(digest)
}

// MissingBlobs implements agentapi.Agent.
func (a *Agent) MissingBlobs(_ context.Context, digests []string) ([]string, error) {
	return slices.DeleteFunc(slices.Clone(digests), func(digest string) bool {
		_, ok := a.blobPath(digest)
		return ok
	}), nil
}

// PutBlob implements agentapi.Agent.
func (a *Agent) PutBlob(_ context.Context, digest string, content io.Reader) error {
	if !blobs.Valid(digest) {
		return fmt.Errorf("%q is not a SHA-256", digest)
	}
	if _, _, err := a.blobs.Put(content, digest); err != nil {
		return err
	}
	// It may be a program that the plan has lost.
	a.nudge()
	return nil
}

// Apply implements agentapi.Agent.
func (a *Agent) Apply(ctx context.Context, plan agentapi.NodeConfig) error {
	if missing, _ := a.MissingBlobs(ctx, plan.Blobs()); len(missing) > 0 {
		return fmt.Errorf("the host lacks the blob %s", missing[0])
	}
	if a.held() {
		return errors.New("root on the host has put it on hold; `slipway node release` there ends that")
	}
	if err := supervisor.Validate(plan.Processes); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	plan, err := plan.Admit(a.plan)
	if err != nil {
		return err
	}
	if err := statefile.Write(a.planFile(), stateVersion, plan); err != nil {
		return err
	}
	a.plan, a.hash, a.failure, a.tries = &plan, plan.Hash(), "", 0
	a.nudge()
	return nil
}

func (a *Agent) nudge() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *Agent) held() bool {
	_, err := os.Stat(filepath.Join(a.options.DataDir, filepath.Base(agentapi.HoldFile)))
	return err == nil
}

// Logs implements agentapi.Agent.
func (a *Agent) Logs(_ context.Context, process string, lines int) (string, error) {
	return a.supervisor.Logs(process, lines)
}
