package statefile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAWriteReplacesTheStateOrLeavesIt(t *testing.T) {
	for name, write := range map[string]func(string, int, any) error{"Write": Write[any], "WriteUnsynced": WriteUnsynced[any]} {
		dir := t.TempDir()
		path := filepath.Join(dir, "state.json")
		if write(path, 1, "first") != nil || write(path, 1, "second") != nil || write(path, 1, func() {}) == nil {
			t.Fatalf("%s: only the value that cannot be encoded must fail", name)
		}
		got, err := Read[string](path, 1)
		info, _ := os.Stat(path)
		entries, _ := os.ReadDir(dir)
		if err != nil || got != "second" || info.Mode() != 0o600 || len(entries) != 1 {
			t.Errorf("%s: got %q (%v) with mode %v among %v", name, got, err, info.Mode(), entries)
		}
	}
}

// A caller that took one of these files for missing or empty would overwrite it.
func TestAFileThatCannotBeReadIsNeverEmptyState(t *testing.T) {
	for content, want := range map[string]string{
		`{"formatVersion": 1, "state": "older"}`: "older <nil>",
		`{"formatVersion": 3, "state": "newer"}`: "format version 3",
		`{"formatVersion": 2, "state": 5}`:       "is damaged",
		`{"formatVersion": 2, "sta`:              "is damaged",
		`{"state": "x"}`:                         "no formatVersion",
		``:                                       "is damaged",
	} {
		path := filepath.Join(t.TempDir(), "state.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		state, err := Read[string](path, 2)
		if got := fmt.Sprintf("%s %v", state, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", content, got, want)
		}
	}
}
