// Package prereq lets a test declare its prerequisites. A missing prerequisite skips the test on a developer's machine, and fails it in CI.
package prereq

import (
	"os"
	"os/exec"
	"testing"
)

// Hosts marks a test that creates test hosts or guests, which takes root. scripts/test --short leaves it out.
func Hosts(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("this test needs test hosts; run scripts/test without --short")
	}
	if os.Geteuid() != 0 {
		Missing(t, "root; run sudo scripts/test")
	}
}

// Program requires a binary on PATH, and returns its path.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" on PATH; scripts/test installs it")
	}
	return path
}

// All marks a long test, which only scripts/test --all runs.
func All(t testing.TB) {
	t.Helper()
	if os.Getenv("SLIPWAY_TEST_ALL") == "" {
		t.Skip("long test; run scripts/test --all")
	}
}

// Missing skips or fails a test that lacks a prerequisite.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("this test needs %s", what)
	}
	t.Skipf("this test needs %s", what)
}
