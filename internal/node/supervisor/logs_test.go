package supervisor

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAFullLogIsRotatedUnderItsWriterAndTwoOlderOnesAreKept(t *testing.T) {
	dir := t.TempDir()
	s := New(Options{StateDir: dir, LogDir: dir, MaxLogBytes: 8})
	writer, _, err := s.openLog("etcd")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = writer.Close() }()
	for _, line := range []string{"the first\n", "the second\n", "the third\n", "short\n"} {
		if _, err := writer.WriteString(line); err != nil {
			t.Fatal(err)
		}
		if err := s.Rotate("etcd"); err != nil {
			t.Fatal(err)
		}
	}

	var contents []string
	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	for _, file := range files {
		content, _ := os.ReadFile(file)
		contents = append(contents, string(content))
	}
	if want := []string{"short\n", "the third\n", "the second\n"}; !slices.Equal(contents, want) {
		t.Errorf("%v hold %q, want %q", files, contents, want)
	}
	for lines, want := range map[int]string{1: "short\n", 2: "the third\nshort\n", 0: "the third\nshort\n"} {
		if got, err := s.Logs("etcd", lines); err != nil || got != want {
			t.Errorf("the last %d lines are %q: %v", lines, got, err)
		}
	}
}
