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
	return a.await("snapshot "+r.Name, func() error { return a.save(context.Background(), r) })
}

// save prunes only once the new snapshot is whole, here and then in S3.
func (a *Agent) save(ctx context.Context, r agentapi.SnapshotRequest) error {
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
	var err error
	for _, name := range settings.Policy().Surplus(a.scanSnapshots(), plan.ClusterID, r.Trigger) {
		err = errors.Join(err, a.DeleteSnapshot(ctx, name))
	}
	if _, absent := os.Stat(file + ".uploaded"); r.NoUpload || absent == nil {
		return err
	}
	return errors.Join(err, a.upload(ctx, r.Name, settings))
}

func (a *Agent) upload(ctx context.Context, name string, settings *agentapi.Snapshots) error {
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
		// One with another sealed part may be under another key. The server has that key, and uploads it.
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

func (a *Agent) take(ctx context.Context, r agentapi.SnapshotRequest, settings *agentapi.Snapshots) error {
	view, err := a.Etcd(ctx, agentapi.EtcdRequest{Action: agentapi.EtcdGetStatus})
	if err != nil {
		return err
	}
	status, err := a.Status(ctx)
	if err != nil {
		return err
	}
	// Nobody watches a scheduled snapshot, so it must not fill the disk that etcd writes to. The database is there twice for a moment.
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
