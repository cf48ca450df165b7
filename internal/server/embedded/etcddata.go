package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	etcdsnapshot "go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
)

// etcd's data directory, and the two that exist while it is being replaced.
const (
	etcdDir    = "etcd"
	newEtcdDir = "etcd.new"
	oldEtcdDir = "etcd.old"
)

// etcdParent is the directory that holds those three.
type etcdParent string

func (d etcdParent) path(parts ...string) string {
	return filepath.Join(append([]string{string(d)}, parts...)...)
}

// dropWriteAheadLog replaces the data directory of a stopped etcd with one that is built from its database alone.
// The log has every earlier write, and etcd keeps it through a compaction.
func (d etcdParent) dropWriteAheadLog(ports Ports) error {
	current, fresh, old := d.path(etcdDir), d.path(newEtcdDir), d.path(oldEtcdDir)
	if err := errors.Join(os.RemoveAll(fresh), os.RemoveAll(old)); err != nil {
		return err
	}
	peer := url("https", ports.EtcdPeer)
	err := etcdsnapshot.NewV3(zap.NewNop()).Restore(etcdsnapshot.RestoreConfig{
		SnapshotPath: d.path(etcdDir, "member", "snap", "db"), SkipHashCheck: true, OutputDataDir: fresh,
		Name: etcdMember, PeerURLs: []string{peer}, InitialCluster: etcdMember + "=" + peer, InitialClusterToken: etcdMember,
	})
	if err != nil {
		return fmt.Errorf("rebuild etcd's data directory: %w", err)
	}
	if err := syncTree(fresh); err != nil {
		return err
	}
	if err := os.Rename(current, old); err != nil {
		return err
	}
	if err := os.Rename(fresh, current); err != nil {
		return err
	}
	// The new directory must be in place on the disk before the old one is deleted.
	if err := syncFile(d.path()); err != nil {
		return err
	}
	return os.RemoveAll(old)
}

// undoHalfReplacement restores etcd's data directory if a crash came between the two renames.
func (d etcdParent) undoHalfReplacement() error {
	if exists(d.path(etcdDir)) || !exists(d.path(oldEtcdDir)) {
		return nil
	}
	return os.Rename(d.path(oldEtcdDir), d.path(etcdDir))
}

func syncTree(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return syncFile(path)
	})
}

func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
