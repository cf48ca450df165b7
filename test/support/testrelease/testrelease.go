// Package testrelease provides tests with a real release. It is downloaded once from conda-forge, into SLIPWAY_TEST_CACHE or the user's
// cache directory.
package testrelease

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/test/support/prereq"
)

// Source is where tests get their release from.
const Source = "conda-forge"

// Get returns the cache and the default version's release in it.
func Get(t testing.TB) (*release.Cache, *release.Manifest) {
	t.Helper()
	return Version(t, release.DefaultVersion)
}

// CacheDir returns the directory in which tests keep what they download and build.
func CacheDir(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("SLIPWAY_TEST_CACHE")
	if dir == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			t.Fatal(err)
		}
		dir = filepath.Join(user, "slipway-test")
	}
	return dir
}

// Version is like Get, for any version.
func Version(t testing.TB, version string) (*release.Cache, *release.Manifest) {
	t.Helper()
	cache, err := release.NewCache(CacheDir(t))
	if err != nil {
		t.Fatal(err)
	}
	if m, err := cache.Get(version, runtime.GOARCH); err == nil {
		return cache, m
	}
	source, err := release.ParseSource(Source)
	if err != nil {
		t.Fatal(err)
	}
	for _, program := range release.SystemPrograms(source) {
		prereq.Program(t, program)
	}
	m, err := cache.Pull(context.Background(), source, version, runtime.GOARCH, nil)
	if err != nil {
		t.Fatal(err)
	}
	return cache, m
}
