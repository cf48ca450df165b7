package agent

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/sys/atomicfile"
)

const snapshotLimit = time.Hour

func (a *Agent) snapshotDir() string { return filepath.Join(a.options.DataDir, "snapshots") }

func (a *Agent) snapshotFile(name string) string {
	return filepath.Join(a.snapshotDir(), name+snapshot.Suffix)
}

// scanSnapshots lists the snapshots on disk, and caches the list for Status.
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
				found = append(found, agentapi.Snapshot{Manifest: r.Manifest, Uploaded: absent == nil})
				manifests = append(manifests, r.Manifest)
			}
			return err
		})
	}
	a.withLock(func() { a.snapshots = found })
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
	return a.jobs.await("snapshot "+r.Name, func() error { return snapshotter{a}.save(context.Background(), r) })
}

// snapshotter takes, prunes and uploads this host's etcd snapshots.
type snapshotter struct{ agent *Agent }

// save takes a snapshot and uploads it. Old snapshots are pruned only once the new one is complete, first locally and then in S3.
func (s snapshotter) save(ctx context.Context, r agentapi.SnapshotRequest) error {
	a := s.agent
	a.saving.Lock()
	defer a.saving.Unlock()
	ctx, cancel := context.WithTimeout(ctx, snapshotLimit)
	defer cancel()
	config, _ := a.current()
	if config == nil || config.Snapshots == nil {
		return errors.New("this host runs no etcd")
	}
	if err := snapshot.CheckName(r.Name); err != nil {
		return err
	}
	s.removeLeftovers()
	settings, file := config.Snapshots, a.snapshotFile(r.Name)
	if _, err := os.Stat(file); err != nil {
		if err := s.take(ctx, r, settings); err != nil {
			return fmt.Errorf("take the snapshot: %w", err)
		}
	}
	var err error
	for _, name := range settings.Policy().Surplus(a.scanSnapshots(), config.ClusterID, r.Trigger) {
		err = errors.Join(err, a.DeleteSnapshot(ctx, name))
	}
	if _, absent := os.Stat(file + ".uploaded"); r.NoUpload || absent == nil {
		return err
	}
	return errors.Join(err, s.upload(ctx, r.Name, settings))
}

// removeLeftovers deletes the temporary files of an agent that was killed or replaced while it wrote a snapshot.
// Each may be as large as the database. A recent one may belong to a copy that is still arriving.
func (s snapshotter) removeLeftovers() {
	files, _ := filepath.Glob(filepath.Join(s.agent.snapshotDir(), ".*"+snapshot.Suffix+"*[0-9]"))
	for _, file := range files {
		if info, err := os.Lstat(file); err == nil && time.Since(info.ModTime()) > snapshotLimit {
			_ = os.Remove(file)
		}
	}
}

func (s snapshotter) upload(ctx context.Context, name string, settings *agentapi.Snapshots) error {
	a := s.agent
	if settings.Upload == nil && settings.Bucket != nil {
		return errors.New("this agent uploads only encrypted snapshots, and the server that configured it is too old for that; upgrade the server")
	}
	if settings.Upload == nil {
		return nil
	}
	bucket := settings.Upload.Bucket
	bucket.Route = route()
	defer a.scanSnapshots()
	return a.ReadSnapshot(ctx, name, func(content io.Reader) error {
		r, err := snapshot.Open(content)
		// A snapshot with a different sealed part may need a different key. The server has that key, and uploads the snapshot itself.
		if err != nil || !bytes.Equal(r.Sealed, settings.Sealed) {
			return err
		}
		r.Name = name
		if err := bucket.Put(ctx, r, settings.Upload.Passphrase, settings.Policy()); err != nil {
			return err
		}
		return atomicfile.Write(a.snapshotFile(name)+".uploaded", nil, 0o600)
	})
}

func (s snapshotter) take(ctx context.Context, r agentapi.SnapshotRequest, settings *agentapi.Snapshots) error {
	a := s.agent
	view, err := a.Etcd(ctx, agentapi.EtcdRequest{Action: agentapi.EtcdGetStatus})
	if err != nil {
		return err
	}
	status, err := a.Status(ctx)
	if err != nil {
		return err
	}
	// A scheduled snapshot is unattended, so it must not fill etcd's disk. It briefly needs room for two copies of the database.
	if needed := 2*uint64(view.DatabaseBytes) + agentapi.SnapshotReserve; r.Trigger == snapshot.Scheduled && status.FreeBytes < needed {
		return fmt.Errorf("it needs %d MiB free in %s", needed>>20, a.snapshotDir())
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
	// etcd appends a SHA-256 to a complete database, whose size is a multiple of 512 bytes.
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
