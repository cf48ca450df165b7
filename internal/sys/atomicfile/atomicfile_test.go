package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

func TestWriteReplacesWhollyOrNotAtAll(t *testing.T) {
	broken := errors.New("broken")
	for _, c := range []struct {
		name, target   string
		content        io.Reader
		mode, wantMode fs.FileMode
		want           string
		err            error
	}{
		{"narrows the mode", "file", strings.NewReader("new"), 0o400, 0o400, "new", nil},
		{"ignores the umask", "file", strings.NewReader("new"), 0o666, 0o666, "new", nil},
		{"writes an empty file", "file", strings.NewReader(""), 0o600, 0o600, "", nil},
		{"does not follow a link", "link", strings.NewReader("new"), 0o600, 0o600, "new", nil},
		{"keeps the file if reading fails", "file", io.MultiReader(strings.NewReader("ne"), iotest.ErrReader(broken)), 0o644, 0o600, "old", broken},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, c.target)
			if err := errors.Join(os.WriteFile(dir+"/file", []byte("old"), 0o600), os.Symlink("file", dir+"/link")); err != nil {
				t.Fatal(err)
			}
			if err := WriteFrom(path, c.content, c.mode); !errors.Is(err, c.err) {
				t.Fatalf("got %v, want %v", err, c.err)
			}
			got, _ := os.ReadFile(path)
			info, _ := os.Lstat(path)
			entries, _ := os.ReadDir(dir)
			if string(got) != c.want || info.Mode() != c.wantMode || len(entries) != 2 {
				t.Errorf("got %q with mode %v among %v", got, info.Mode(), entries)
			}
		})
	}
}

func TestSymlinkReplacesAFileOrALinkButNoDirectory(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(os.WriteFile(dir+"/file", nil, 0o600), os.Mkdir(dir+"/directory", 0o700), os.Symlink("directory", dir+"/link"))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"new": "target", "file": "target", "link": "target", "directory": ""} {
		err := Symlink("target", filepath.Join(dir, name))
		if got, _ := os.Readlink(filepath.Join(dir, name)); got != want || (err == nil) != (want != "") {
			t.Errorf("%s points to %q: %v", name, got, err)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 4 {
		t.Errorf("temporary files are left among %v", entries)
	}
}
