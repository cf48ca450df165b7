// Package released builds programs from the commit of the first release, so that tests can run them against the present code.
package released

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"slipway.dev/slipway/test/support/prereq"
	"slipway.dev/slipway/test/support/testrelease"
)

// Commit is the first release.
const Commit = "5c35b63e6c2f6214f259cb83abae5fa99ede9df9"

// Build returns the path of a binary that is built from a package of the released commit, such as "." or "./examples/plugin".
// The source and the binary are kept in the tests' cache directory, so only the first run pays for them.
func Build(t testing.TB, pkg, name string) string {
	t.Helper()
	dir := filepath.Join(testrelease.CacheDir(t), "released", Commit)
	source := filepath.Join(dir, "source")
	binary := filepath.Join(dir, name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := createOnce(source, func(path string) error { return extract(t, path) }); err != nil {
		t.Fatalf("extract commit %s: %v", Commit, err)
	}
	err := createOnce(binary, func(path string) error {
		flags := "-s -w -X slipway.dev/slipway/internal/buildinfo.version=" + Commit[:7]
		build := exec.Command("go", "build", "-buildvcs=false", "-ldflags", flags, "-o", path, pkg)
		build.Dir = source
		// The agent is this same binary, and has to run on hosts with any C library.
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		return run(build)
	})
	if err != nil {
		t.Fatalf("build %s of commit %s: %v", pkg, Commit, err)
	}
	return binary
}

// createOnce has create make a file or directory under another name, and then renames it. Neither an
// interrupted run nor the tests of another package can therefore see half of it.
func createOnce(path string, create func(path string) error) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(path), ".partial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	partial := filepath.Join(scratch, filepath.Base(path))
	if err := create(partial); err != nil {
		return err
	}
	if err := os.Rename(partial, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func extract(t testing.TB, dir string) error {
	t.Helper()
	prereq.Program(t, "git")
	if err := run(exec.Command("git", "cat-file", "-e", Commit+"^{commit}")); err != nil {
		prereq.Missing(t, fmt.Sprintf("this checkout lacks commit %s, the first release; in a shallow clone, run `git fetch --unshallow`: %v", Commit, err))
	}
	// In a subdirectory, git would archive only that.
	const script = `cd "$(git rev-parse --show-toplevel)"; git archive -o "$1.tar" "$0"; mkdir "$1"; tar -xf "$1.tar" -C "$1"`
	return run(exec.Command("sh", "-ec", script, Commit, dir))
}

func run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
