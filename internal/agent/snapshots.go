package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/internal/agent/agentapi"
	"slipway.dev/slipway/internal/atomicfile"
	"slipway.dev/slipway/internal/snapshot"
	"slipway.dev/slipway/internal/statefile"
)

const (
	snapshotLimit = time.Hour
	// keptFromUpgrades is how many of the snapshots before upgrades are kept.
	keptFromUpgrades = 3
	scheduleEvery    = 2 * time.Second
	scheduleRetry    = time.Minute
)

func (a *Agent) snapshotDir() string { return filepath.Join(a.options.DataDir, "snapshots") }

func (a *Agent) snapshotFile(name string) string {
	return filepath.Join(a.snapshotDir(), name+snapshot.Suffix)
}

// scanSnapshots notes what is on the disk, for Status.
func (a *Agent) scanSnapshots() (manifests []snapshot.Manifest) {
	a.scanning.Lock()
	defer a.scanning.Unlock()
	var found []agentapi.Snapshot
	files, _ := filepath.Glob(a.snapshotFile("[^.]*"))
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), snapshot.Suffix)
		_ = a.ReadSnapshot(context.Background(), name, func(content io.Reader) error {
			r, err := snapshot.Open(content)
			if _, absent := os.Stat(file + ".uploaded"); err == nil {
				r.Name = name
				found, manifests = append(found, agentapi.Snapshot{Manifest: r.Manifest, Uploaded: absent == nil}), append(manifests, r.Manifest)
			}
			return err
		})
	}
	a.note(func() { a.snapshots = found })
	return manifests
}

// ReadSnapshot implements agentapi.Agent.
func (a *Agent) ReadSnapshot(_ context.Context, name string, use func(io.Reader) error) error {
	if err := snapshot.CheckName(name); err != nil {
		return err
	}
	file, err := os.Open(a.snapshotFile(name))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return use(file)
}

// PutSnapshot implements agentapi.Agent.
func (a *Agent) PutSnapshot(_ context.Context, name string, content io.Reader) error {
	if err := cmp.Or(snapshot.CheckName(name), os.MkdirAll(a.snapshotDir(), 0o700)); err != nil {
		return err
	}
	defer a.scanSnapshots()
	r, w := io.Pipe()
	defer func() { _ = r.Close() }()
	go func() {
		_, err := snapshot.Verify(io.TeeReader(content, w))
		if err == nil {
			_, err = io.Copy(w, io.LimitReader(content, 1<<20))
		}
		w.CloseWithError(err)
	}()
	return atomicfile.WriteFrom(a.snapshotFile(name), r, 0o600)
}

// DeleteSnapshot implements agentapi.Agent.
func (a *Agent) DeleteSnapshot(_ context.Context, name string) error {
	if err := snapshot.CheckName(name); err != nil {
		return err
	}
	defer a.scanSnapshots()
	return errors.Join(os.RemoveAll(a.snapshotFile(name)), os.RemoveAll(a.snapshotFile(name)+".uploaded"))
}

// Snapshot implements agentapi.Agent.
func (a *Agent) Snapshot(_ context.Context, r agentapi.SnapshotRequest) (done bool, err error) {
	return a.await("snapshot "+r.Name, func() error { return a.save(context.Background(), r, true) })
}

// save prunes only once the new snapshot is whole, here and then in S3.
func (a *Agent) save(ctx context.Context, r agentapi.SnapshotRequest, upload bool) error {
	a.saving.Lock()
	defer a.saving.Unlock()
	ctx, cancel := context.WithTimeout(ctx, snapshotLimit)
	defer cancel()
	plan, _ := a.current()
	if plan == nil || plan.Snapshots == nil {
		return errors.New("this host runs no etcd")
	}
	if err := snapshot.CheckName(r.Name); err != nil {
		return err
	}
	settings, file := plan.Snapshots, a.snapshotFile(r.Name)
	if _, err := os.Stat(file); err != nil {
		if err := a.take(ctx, r, settings); err != nil {
			return fmt.Errorf("take the snapshot: %w", err)
		}
	}
	keep := map[string]int{snapshot.Scheduled: settings.Retention, snapshot.Upgrade: keptFromUpgrades, snapshot.Manual: math.MaxInt}[r.Trigger]
	local := a.scanSnapshots()
	var err error
	for _, name := range snapshot.Surplus(local, plan.ClusterID, r.Trigger, keep) {
		err = errors.Join(err, a.DeleteSnapshot(ctx, name))
	}
	if _, absent := os.Stat(file + ".uploaded"); !upload || settings.Bucket == nil || absent == nil {
		return err
	}
	bucket := *settings.Bucket
	bucket.Route = route()
	if err := bucket.Put(ctx, r.Name, file); err != nil {
		return fmt.Errorf("copy it to %s: %w", bucket.URL(r.Name), err)
	}
	defer a.scanSnapshots()
	remote, listErr := bucket.List(ctx, local)
	for _, name := range snapshot.Surplus(remote, plan.ClusterID, r.Trigger, keep) {
		err = errors.Join(err, bucket.Delete(ctx, name))
	}
	return errors.Join(err, listErr, atomicfile.Write(file+".uploaded", nil, 0o600))
}

func (a *Agent) take(ctx context.Context, r agentapi.SnapshotRequest, settings *agentapi.Snapshots) error {
	if _, err := a.Etcd(ctx, agentapi.EtcdRequest{Action: agentapi.EtcdGetStatus}); err != nil {
		return err
	}
	client, err := a.etcdClient(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	database := filepath.Join(a.snapshotDir(), ".database")
	if err := os.MkdirAll(a.snapshotDir(), 0o700); err != nil {
		return err
	}
	copied, err := os.OpenFile(database, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { _, _ = copied.Close(), os.Remove(database) }()
	manifest := snapshot.Manifest{Name: r.Name, Origin: settings.Origin, Trigger: r.Trigger, TakenAt: time.Now().UTC().Truncate(time.Second)}
	stream, err := client.Snapshot(ctx)
	if err != nil {
		return err
	}
	size, err := io.Copy(copied, stream)
	// etcd ends a whole database with its SHA-256.
	if err = errors.Join(err, stream.Close()); err == nil && size%512 != sha256.Size {
		err = snapshot.ErrDamaged
	}
	if err != nil {
		return err
	}
	content, w := io.Pipe()
	defer func() { _ = content.Close() }()
	go func() {
		w.CloseWithError(snapshot.Write(w, manifest, settings.Sealed, io.NewSectionReader(copied, 0, size)))
	}()
	return atomicfile.WriteFrom(a.snapshotFile(r.Name), content, 0o600)
}

// keepSchedule has every member take its own snapshots, and the leader copy its own to S3.
func (a *Agent) keepSchedule(ctx context.Context) {
	var retryAt time.Time
	var offered string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		plan, _ := a.current()
		if plan == nil || plan.Snapshots == nil || plan.Snapshots.Schedule == "" {
			a.note(func() { a.snapshotProblem = "" })
			return
		}
		name, err := a.dueSnapshot(plan)
		if name == offered && err == nil || time.Now().Before(retryAt) {
			return
		}
		view, unwell := a.Etcd(ctx, agentapi.EtcdRequest{Action: agentapi.EtcdGetStatus})
		// A member that is cut off would push the good snapshots out with copies of stale data.
		if unwell != nil || !view.Healthy {
			return
		}
		if err == nil {
			err = a.save(ctx, agentapi.SnapshotRequest{Name: name, Trigger: snapshot.Scheduled}, view.LeaderID == view.MemberID)
		}
		problem := ""
		if offered = name; err != nil {
			logrus.WithError(err).Error("The scheduled snapshot has failed")
			offered, problem, retryAt = "", err.Error(), time.Now().Add(scheduleRetry)
		}
		a.note(func() { a.snapshotProblem = problem })
	}, scheduleEvery)
}

// dueSnapshot names a new snapshot if one is due, and else the last. The time of the last is on the disk, so a restart skips none.
func (a *Agent) dueSnapshot(plan *agentapi.Plan) (name string, err error) {
	schedule, err := snapshot.ParseSchedule(plan.Snapshots.Schedule)
	if err != nil {
		return "", err
	}
	var last time.Time
	a.note(func() {
		for _, s := range a.snapshots {
			if s.Trigger == snapshot.Scheduled && s.Machine == plan.Snapshots.Origin.Machine && s.TakenAt.After(last) {
				name, last = s.Name, s.TakenAt
			}
		}
	})
	if name == "" {
		since := filepath.Join(a.options.DataDir, "scheduled.json")
		if last, err = statefile.Read[time.Time](since, stateVersion); errors.Is(err, fs.ErrNotExist) {
			return "", statefile.Write(since, stateVersion, time.Now())
		}
	}
	if now := time.Now().UTC(); !now.Before(schedule.Next(last.UTC())) {
		name = fmt.Sprintf("%s-%s-%.2x", plan.Snapshots.Origin.Cluster, now.Format("20060102-150405"), sha256.Sum256([]byte(plan.MachineID)))
	}
	return name, err
}
