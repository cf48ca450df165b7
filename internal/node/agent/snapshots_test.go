package agent

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/node/agentapi"
)

func snapshotOf(t *testing.T, m snapshot.Manifest, database string) []byte {
	var file bytes.Buffer
	must(t, snapshot.Write(&file, m, nil, strings.NewReader(database)))
	return file.Bytes()
}

// wantEntries compares the names in a directory, separated by spaces.
func wantEntries(t *testing.T, dir, want string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if got := strings.Join(names, " "); got != want {
		t.Fatalf("the directory holds %q, want %q", got, want)
	}
}

func TestOldSnapshotsArePrunedOnlyOnceANewOneIsComplete(t *testing.T) {
	a := newReconciler(t).agent
	must(t, a.Apply(t.Context(), agentapi.NodeConfig{FormatVersion: 1, ClusterID: "c", Snapshots: &agentapi.Snapshots{Schedule: "@daily", Retention: 1}}))
	for i, s := range []struct{ name, cluster, trigger string }{
		{"foreign", "other", snapshot.Scheduled}, {"manual", "c", snapshot.Manual}, {"old", "c", snapshot.Scheduled}, {"recent", "c", snapshot.Scheduled},
	} {
		m := snapshot.Manifest{Origin: snapshot.Origin{ClusterID: s.cluster}, Trigger: s.trigger, TakenAt: time.Unix(int64(i), 0)}
		must(t, a.PutSnapshot(t.Context(), s.name, bytes.NewReader(snapshotOf(t, m, "data"))))
	}
	must(t, os.WriteFile(a.snapshotFile("old")+".uploaded", nil, 0o600))
	save := func(name string) error {
		return snapshotter{a}.save(t.Context(), agentapi.SnapshotRequest{Name: name, Trigger: snapshot.Scheduled})
	}
	if save("new") == nil {
		t.Fatal("a snapshot was taken without etcd")
	}
	wantEntries(t, a.snapshotDir(), "foreign.snapshot manual.snapshot old.snapshot old.snapshot.uploaded recent.snapshot")
	must(t, save("recent"))
	wantEntries(t, a.snapshotDir(), "foreign.snapshot manual.snapshot recent.snapshot")
}

func TestTheTemporaryFileOfAnInterruptedSnapshotIsDeleted(t *testing.T) {
	a := newReconciler(t).agent
	must(t, a.Apply(t.Context(), agentapi.NodeConfig{FormatVersion: 1, Snapshots: &agentapi.Snapshots{}}))
	must(t, a.PutSnapshot(t.Context(), "whole", bytes.NewReader(snapshotOf(t, snapshot.Manifest{}, "data"))))
	const old = 2 * snapshotLimit
	for name, age := range map[string]time.Duration{".arriving.snapshot1": 0, ".interrupted.snapshot2": old, ".released.snapshot.3": old, ".theirs": old} {
		path := filepath.Join(a.snapshotDir(), name)
		must(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Chtimes(path, time.Time{}, time.Now().Add(-age))))
	}
	must(t, snapshotter{a}.save(t.Context(), agentapi.SnapshotRequest{Name: "whole"}))
	wantEntries(t, a.snapshotDir(), ".arriving.snapshot1 .theirs whole.snapshot")
}

func TestABadCopyOrNameReplacesAndDeletesNothing(t *testing.T) {
	a := newReconciler(t).agent
	whole := snapshotOf(t, snapshot.Manifest{}, "the database")
	must(t, a.PutSnapshot(t.Context(), "kept", bytes.NewReader(whole)))
	for name, damaged := range map[string][]byte{"truncated": whole[:600], "altered": bytes.Replace(whole, []byte("the database"), []byte("another file"), 1)} {
		if err := a.PutSnapshot(t.Context(), "kept", bytes.NewReader(damaged)); !errors.Is(err, snapshot.ErrDamaged) {
			t.Errorf("%s: %v", name, err)
		}
	}
	const path = "../snapshots/kept"
	if a.DeleteSnapshot(t.Context(), path) == nil || a.PutSnapshot(t.Context(), path, bytes.NewReader(whole)) == nil {
		t.Error("a path was accepted as a name")
	}
	wantEntries(t, a.snapshotDir(), "kept.snapshot")
	if got, _ := os.ReadFile(a.snapshotFile("kept")); !bytes.Equal(got, whole) {
		t.Error("the snapshot was overwritten")
	}
}
