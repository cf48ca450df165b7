package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// This test clones the repository, so it covers only what is committed.
func TestQuickstartAndGoInstallFromAFreshClone(t *testing.T) {
	s := newSite(t)
	origin, err := filepath.Abs(repository)
	s.must(err)
	clone := filepath.Join(s.dir, "clone")
	_, err = s.try("", "git", "clone", "file://"+origin, clone)
	s.must(err)
	install := exec.CommandContext(t.Context(), "go", "install", ".")
	install.Dir, install.Env = clone, append(os.Environ(), "GOBIN="+filepath.Join(s.dir, "bin"))
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	s.program = filepath.Join(s.dir, "bin", "slipway")
	for _, start := range [][]string{{filepath.Join(clone, "scripts", "quickstart")}, {s.program, "up"}} {
		output, err := s.try("", start[0], start[1:]...)
		if s.must(err); !strings.Contains(output, "3/3 nodes Ready") {
			t.Errorf("%s printed %s", start, output)
		}
		s.must(os.RemoveAll(clone))
		s.slipway("check", "dev")
		s.slipway("down", "--purge", "--yes")
	}
}
