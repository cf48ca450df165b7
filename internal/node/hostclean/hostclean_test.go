package hostclean

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// describe returns the mode and the content or link target of a path.
func describe(path string) string {
	info, err := os.Lstat(path)
	if err != nil {
		return "missing"
	}
	content, _ := os.ReadFile(path)
	target, _ := os.Readlink(path)
	return fmt.Sprintf("%v %s%s", info.Mode(), content, target)
}

func TestACreatedFileIsDeletedOnlyIfNobodyHasEditedIt(t *testing.T) {
	dataDir, host := t.TempDir(), t.TempDir()
	files := map[string]struct{ remembered, present, want string }{
		"unchanged": {"ours", "ours", "missing"},
		"edited":    {"ours", "theirs", "-rw------- theirs"},
		"deleted":   {"ours", "", "missing"},
		"foreign":   {"", "ours", "-rw------- ours"},
	}
	for name, c := range files {
		if c.remembered != "" {
			must(t, Remember(dataDir, filepath.Join(host, name), []byte(c.remembered)))
		}
		if c.present != "" {
			must(t, os.WriteFile(filepath.Join(host, name), []byte(c.present), 0o600))
		}
	}
	must(t, removeUnchanged(dataDir))
	for name, c := range files {
		if got := describe(filepath.Join(host, name)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnOverwrittenPathIsRestoredAfterARestart(t *testing.T) {
	for name, create := range map[string]func(path string) error{
		"nothing":       func(string) error { return nil },
		"a file":        func(path string) error { return os.WriteFile(path, []byte("theirs"), 0o400) },
		"an empty file": func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"a link":        func(path string) error { return os.Symlink("elsewhere", path) },
	} {
		dataDir, path := t.TempDir(), filepath.Join(t.TempDir(), "file")
		must(t, create(path))
		before := describe(path)
		originals, err := OpenOriginals(dataDir)
		must(t, err)
		must(t, errors.Join(originals.Keep(path), os.RemoveAll(path), os.WriteFile(path, []byte("ours"), 0o644)))
		originals, err = OpenOriginals(dataDir)
		must(t, err)
		// The second call stands for a cleanup that was interrupted and is repeated.
		must(t, errors.Join(originals.RestoreAll(), originals.RestoreAll()))
		if got := describe(path); got != before {
			t.Errorf("%s: got %q, want %q", name, got, before)
		}
	}
}

func TestWhatCouldNotBeRestoredMayNotBeOverwritten(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large")
	must(t, errors.Join(os.WriteFile(large, nil, 0o600), os.Truncate(large, maxOriginalBytes+1)))
	originals, err := OpenOriginals(t.TempDir())
	must(t, err)
	for _, path := range []string{t.TempDir(), large} {
		if originals.Keep(path) == nil {
			t.Errorf("%s was accepted", path)
		}
	}
}
