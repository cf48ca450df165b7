package backups

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/renameio/v2"

	"slipway.dev/slipway/internal/service/transfer"
)

func newStore(t *testing.T) Store {
	dir := t.TempDir()
	return Store{Dir: filepath.Join(dir, "backups"), KeyFile: filepath.Join(dir, "key")}
}

var start = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func TestABurstOfChangesLeavesOlderBackupsAndABoundedNumber(t *testing.T) {
	var kept []time.Time
	now := start
	add := func(count int, every time.Duration) {
		for range count {
			now = now.Add(every)
			kept = slices.Insert(kept, 0, now)
			gone := expired(kept)
			kept = slices.DeleteFunc(kept, func(taken time.Time) bool { return slices.Contains(gone, taken) })
		}
	}
	add(30*24, time.Hour)
	add(500, 5*time.Second)
	if len(kept) > 29 || kept[0] != now || now.Sub(kept[len(kept)-1]) < 5*24*time.Hour {
		t.Errorf("kept %v", kept)
	}
}

func TestBackupsArePrivateAndPrunedAndTheirKeyIsNeverReplaced(t *testing.T) {
	s := newStore(t)
	for i := range 12 {
		if err := s.Add(&transfer.Backup{TakenAt: start.Add(time.Duration(i) * time.Second)}); err != nil {
			t.Fatal(err)
		}
	}
	times, err := s.List()
	if err != nil || len(times) != 10 {
		t.Fatalf("%v, %v", times, err)
	}
	for _, path := range []string{s.Dir, s.KeyFile, s.Path(times[0])} {
		if info, err := os.Stat(path); err != nil || info.Mode()&0o077 != 0 {
			t.Errorf("%s is not private: %v", path, err)
		}
	}
	if err := os.Remove(s.KeyFile); err != nil {
		t.Fatal(err)
	}
	if err := s.Add(&transfer.Backup{TakenAt: start}); err == nil || !strings.Contains(err.Error(), "is missing") {
		t.Errorf("without the key: %v", err)
	}
}

func TestAnInterruptedBackupIsDeletedAndOtherFilesStay(t *testing.T) {
	s := newStore(t)
	if err := s.Add(&transfer.Backup{TakenAt: start}); err != nil {
		t.Fatal(err)
	}
	// This is the file that atomicfile leaves if its process is killed.
	interrupted, err := renameio.TempFile(s.Dir, s.Path(start.Add(time.Second)))
	if err != nil {
		t.Fatal(err)
	}
	copied := filepath.Join(s.Dir, ".20270101T000000Z.age.keep")
	if err := errors.Join(interrupted.Close(), os.WriteFile(copied, nil, 0o600), s.Add(&transfer.Backup{TakenAt: start.Add(time.Minute)})); err != nil {
		t.Fatal(err)
	}
	left, _ := filepath.Glob(filepath.Join(s.Dir, "*"))
	if want := []string{copied, s.Path(start), s.Path(start.Add(time.Minute))}; !slices.Equal(left, want) {
		t.Errorf("%v are left, want %v", left, want)
	}
}
