package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/hostclean"
)

func TestAnOverwrittenFileIsRestored(t *testing.T) {
	dir, host := t.TempDir(), t.TempDir()
	a, err := New(Options{DataDir: dir, LogDir: dir})
	must(t, err)
	file, link, fresh := filepath.Join(host, "file"), filepath.Join(host, "link"), filepath.Join(host, "new", "file")
	must(t, errors.Join(os.WriteFile(file, []byte("theirs"), 0o600), os.Symlink("elsewhere", link)))
	config := func(content string, paths ...string) *agentapi.NodeConfig {
		p := &agentapi.NodeConfig{}
		for _, path := range paths {
			p.Files = append(p.Files, agentapi.File{Path: path, Mode: 0o644, Content: []byte(content)})
		}
		return p
	}
	wantAsBefore := func() {
		t.Helper()
		content, _ := os.ReadFile(file)
		target, _ := os.Readlink(link)
		info, err := os.Stat(file)
		must(t, err)
		if _, err := os.Stat(fresh); string(content) != "theirs" || info.Mode() != 0o600 || target != "elsewhere" || !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("file: %q, %s; link: %q; new file: %v", content, info.Mode(), target, err)
		}
	}
	must(t, errors.Join(a.files.placeFiles(config("one", file, link, fresh)), a.files.placeFiles(config("two", file, link, fresh))))
	if content, _ := os.ReadFile(link); string(content) != "two" {
		t.Fatalf("%q", content)
	}
	must(t, a.files.placeFiles(config("")))
	wantAsBefore()

	for _, impossible := range []string{host, filepath.Join(file, "below")} {
		if a.files.placeFiles(config("one", link, impossible)) == nil {
			t.Fatalf("%s was written", impossible)
		}
		must(t, a.files.placeFiles(config("")))
		wantAsBefore()
	}

	// Releasing the host restores the originals too.
	must(t, a.files.placeFiles(config("one", file, link, fresh)))
	originals, err := hostclean.OpenOriginals(dir)
	must(t, err)
	must(t, originals.RestoreAll())
	wantAsBefore()
}
