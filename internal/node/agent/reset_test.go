package agent

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestARestoreDeletesOnlyOldDataThatASnapshotHas(t *testing.T) {
	dir := t.TempDir()
	for _, restore := range []struct {
		id    string
		saved bool
	}{{"unsaved", false}, {"saved", true}, {"last", true}} {
		if err := errors.Join(os.Mkdir(filepath.Join(dir, "member"), 0o700), moveAside(dir, restore.id, restore.saved)); err != nil {
			t.Fatal(err)
		}
	}
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	if want := []string{filepath.Join(dir, "before-restore-last"), filepath.Join(dir, "before-restore-unsaved")}; !slices.Equal(left, want) {
		t.Errorf("%v are left, want %v", left, want)
	}
}
