package blobs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

var digest = fmt.Sprintf("%x", sha256.Sum256([]byte("right")))

func TestOnlyContentWithItsDigestReplacesABlob(t *testing.T) {
	for name, c := range map[string]struct {
		content io.Reader
		want    string
		err     error
	}{
		"the right content": {strings.NewReader("right"), "right", nil},
		"other content":     {strings.NewReader("wrong"), "before", ErrMismatch},
		"a failed download": {iotest.ErrReader(io.ErrUnexpectedEOF), "before", io.ErrUnexpectedEOF},
	} {
		dir := Dir(t.TempDir())
		if err := os.WriteFile(dir.Path(digest), []byte("before"), 0o555); err != nil {
			t.Fatal(err)
		}
		_, _, err := dir.Put(c.content, digest)
		got, _ := os.ReadFile(dir.Path(digest))
		entries, _ := os.ReadDir(string(dir))
		if !errors.Is(err, c.err) || string(got) != c.want || len(entries) != 1 {
			t.Errorf("%s: got %v, and the blob is %q among %v", name, err, got, entries)
		}
	}
}

func TestPutFileRepairsATruncatedBlob(t *testing.T) {
	dir, file := Dir(t.TempDir()), filepath.Join(t.TempDir(), "file")
	if err := errors.Join(os.WriteFile(file, []byte("right"), 0o600), os.WriteFile(dir.Path(digest), []byte("ri"), 0o555)); err != nil {
		t.Fatal(err)
	}
	_, _, err := dir.PutFile(file)
	if got, _ := os.ReadFile(dir.Path(digest)); err != nil || string(got) != "right" {
		t.Errorf("got %q, %v", got, err)
	}
}
