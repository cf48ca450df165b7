package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	etcdsnapshot "go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/sys/statefile"
)

// haltedByRestore are the processes that hold or write the cluster's data.
var haltedByRestore = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}

// resetRecord is kept across restarts, so that no etcd starts on data that is half replaced.
type resetRecord struct {
	// Halted is the ID of the restore that the host has stopped for, and Wiped that of the last whose data is in place.
	Halted string `json:"halted,omitempty"`
	Wiped  string `json:"wiped,omitempty"`
}

func (a *Agent) resetFile() string { return filepath.Join(a.options.DataDir, "restore.json") }

func (a *Agent) recordReset(record resetRecord) error {
	if err := statefile.Write(a.resetFile(), stateVersion, record); err != nil {
		return err
	}
	a.note(func() { a.reset = record })
	a.nudge()
	return nil
}

// halts says whether a process must not run. A local restore has no plan to restart the kubelet, so that stops too.
func (r resetRecord) halts(plan *agentapi.NodeConfig, process string) bool {
	return r.Halted != "" && r.Halted != plan.Restored &&
		(slices.Contains(haltedByRestore, process) || strings.HasPrefix(r.Halted, agentapi.LocalRestore) && process != "containerd")
}

// Reset implements agentapi.Agent.
func (a *Agent) Reset(_ context.Context, r agentapi.Reset) (done bool, err error) {
	if !validReset.MatchString(r.ID) {
		return false, fmt.Errorf("%q is not an ID", r.ID)
	}
	return a.await(fmt.Sprint("reset ", r), func() error {
		a.resetting.Lock()
		defer a.resetting.Unlock()
		var record resetRecord
		if a.note(func() { record = a.reset }); record.Wiped == r.ID {
			return nil
		}
		// The snapshot is made into data before anything stops.
		staged := filepath.Join(agentapi.EtcdDir, "restoring")
		if r.Wipe && r.Snapshot != "" {
			if err := a.stage(r, staged); err != nil {
				return fmt.Errorf("snapshot %s: %w", r.Snapshot, err)
			}
		}
		saved := r.Saved
		// The server takes the snapshot before a restore of its own.
		if r.Wipe && strings.HasPrefix(r.ID, agentapi.LocalRestore) {
			saved = a.saveBeforeRestore()
		}
		record.Halted = r.ID
		if err := cmp.Or(a.recordReset(record), a.awaitHalt(record)); err != nil || !r.Wipe {
			return err
		}
		if err := moveAside(agentapi.EtcdDir, r.ID, saved); err != nil {
			return err
		}
		if r.Snapshot != "" {
			if err := os.Rename(filepath.Join(staged, "member"), filepath.Join(agentapi.EtcdDir, "member")); err != nil {
				return err
			}
		}
		_ = os.RemoveAll(staged)
		syscall.Sync()
		if record.Wiped = r.ID; strings.HasPrefix(r.ID, agentapi.LocalRestore) {
			record.Halted = ""
		}
		return a.recordReset(record)
	})
}

var validReset = regexp.MustCompile(`^[a-zA-Z0-9-]{1,100}$`)

func (a *Agent) awaitHalt(record resetRecord) error {
	err := wait.PollUntilContextTimeout(context.Background(), poll, 2*time.Minute, true, func(context.Context) (bool, error) {
		plan, _ := a.current()
		var told bool
		a.note(func() { told = a.haltedFor == record.Halted })
		return plan == nil || told && !slices.ContainsFunc(a.supervisor.Status(), func(p agentapi.ProcessStatus) bool { return record.halts(plan, p.Name) }), nil
	})
	if err != nil {
		return fmt.Errorf("stop etcd and the control plane: %w", err)
	}
	return nil
}

// saveBeforeRestore reports whether the host's member could give a snapshot of the data that is about to be replaced.
func (a *Agent) saveBeforeRestore() bool {
	plan, _ := a.current()
	if plan == nil || plan.Snapshots == nil {
		return false
	}
	name := snapshot.NewName(plan.Snapshots.Origin.Cluster+"-before-restore", time.Now())
	err := a.save(context.Background(), agentapi.SnapshotRequest{Name: name, Trigger: snapshot.Restore, NoUpload: true})
	if err != nil {
		logrus.WithError(err).Warn("No snapshot could be taken before the restore")
	}
	return err == nil
}

// savedMarker is the file in a directory of replaced data which says that a snapshot has the same data.
const savedMarker = "saved-in-a-snapshot"

// moveAside keeps the data that a restore replaces. Of the data from earlier restores, it deletes only what a snapshot has too.
func moveAside(etcdDir, id string, saved bool) error {
	member, aside := filepath.Join(etcdDir, "member"), filepath.Join(etcdDir, "before-restore-"+id)
	if _, err := os.Stat(aside); err == nil {
		return os.RemoveAll(member)
	}
	markers, _ := filepath.Glob(filepath.Join(etcdDir, "before-restore-*", savedMarker))
	err := os.Rename(member, aside)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && saved {
		err = os.WriteFile(filepath.Join(aside, savedMarker), nil, 0o600)
	}
	for _, marker := range markers {
		if err == nil {
			err = os.RemoveAll(filepath.Dir(marker))
		}
	}
	return err
}

// revisionBump takes the revision past any that the cluster can have reached, so that every watcher lists anew.
// It goes by the clock, since an earlier restore may have raised the revision far beyond the snapshot's.
func revisionBump(revision int64, now time.Time) uint64 {
	const perMillisecond, ifClockIsBehind = 100, 1e12
	if bump := now.UnixMilli()*perMillisecond - revision; bump > 0 {
		return uint64(bump)
	}
	return ifClockIsBehind
}

func (a *Agent) stage(r agentapi.Reset, dir string) error {
	if err := cmp.Or(os.RemoveAll(dir), os.MkdirAll(agentapi.EtcdDir, 0o700)); err != nil {
		return err
	}
	database, err := os.OpenFile(dir+".db", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { _, _ = database.Close(), os.Remove(database.Name()) }()
	return a.ReadSnapshot(context.Background(), r.Snapshot, func(content io.Reader) error {
		source, err := snapshot.Open(content)
		if err == nil {
			err = source.Extract(database)
		}
		if err != nil {
			return err
		}
		tool := etcdsnapshot.NewV3(zap.NewNop())
		status, err := tool.Status(database.Name())
		if err != nil {
			return err
		}
		return tool.Restore(etcdsnapshot.RestoreConfig{
			SnapshotPath: database.Name(), OutputDataDir: dir, Name: r.Name, PeerURLs: []string{r.PeerURL}, InitialCluster: r.Name + "=" + r.PeerURL, InitialClusterToken: r.ID,
			RevisionBump: revisionBump(status.Revision, time.Now()), MarkCompacted: true,
		})
	})
}
