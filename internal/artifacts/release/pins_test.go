package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes/fake"

	"slipway.dev/slipway/internal/security/dialpolicy"
	"slipway.dev/slipway/test/support/await"
)

func archiveOf(files map[string][]byte) []byte {
	var content bytes.Buffer
	zipped := gzip.NewWriter(&content)
	entries := tar.NewWriter(zipped)
	for name, file := range files {
		must(0, addFile(entries, name, 0o755, file))
	}
	must(0, errors.Join(entries.Close(), zipped.Close()))
	return content.Bytes()
}

// supplyPin serves content, and returns the result of pinning it and the number of requests.
func supplyPin(t *testing.T, s *Supplier, pin Pin, content []byte) (pinned Pinned, requests int32, err error) {
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { asked.Add(1); _, _ = w.Write(content) }))
	defer server.Close()
	if pin.URL = server.URL; pin.SHA256 == "" {
		pin.SHA256 = fmt.Sprintf("%x", sha256.Sum256(content))
	}
	await.Nil(t, func() error {
		if pinned, err = s.SupplyPin(pin, "amd64", "a", nil); errors.Is(err, ErrPulling) {
			return err
		}
		return nil
	})
	return pinned, asked.Load(), err
}

func TestAPinIsVerifiedBeforeAnyOfItIsKept(t *testing.T) {
	program := pauseProgram("amd64")
	for name, c := range map[string]struct {
		pin     Pin
		content []byte
		want    string
	}{
		"a program": {Pin{Program: "kubelet"}, program, "has kubelet"},
		"an image":  {Pin{Program: CoreDNS}, archiveOf(map[string][]byte{"coredns": program}), "has coredns"},
		"an archive": {Pin{Program: "containerd"},
			archiveOf(map[string][]byte{"bin/containerd": program, "../ctr": program, "bin/kubelet": program}), "has containerd ctr"},
		"other content":   {Pin{Program: "kubelet", SHA256: strings.Repeat("0", 64)}, program, "checksum mismatch"},
		"a login page":    {Pin{Program: "kubelet"}, []byte("<html>"), "must be a Linux binary"},
		"another program": {Pin{Program: "etcd"}, archiveOf(map[string][]byte{"etcdctl": program}), "no file named etcd"},
		"two of a name":   {Pin{Program: "etcd"}, archiveOf(map[string][]byte{"a/etcd": program, "b/etcd": program}), "several files named etcd"},
		"a script":        {Pin{Program: "runc"}, archiveOf(map[string][]byte{"runc": []byte("#!/bin/sh")}), "runc is not a Linux binary"},
		"another machine": {Pin{Program: "runc"}, pauseProgram("arm64"), "built for arm64 and the machine is amd64"},
	} {
		t.Run(name, func(t *testing.T) {
			s := NewSupplier(t.Context(), must(NewCache(t.TempDir())), nil)
			pinned, _, err := supplyPin(t, s, c.pin, c.content)
			if got := fmt.Sprint("has ", strings.Join(slices.Sorted(maps.Keys(pinned.Programs)), " "), "; ", err); !strings.Contains(got, c.want) {
				t.Fatal(got)
			}
			if kept, _ := os.ReadDir(string(s.Blobs())); err != nil && (len(kept) > 0 || !errors.Is(err, ErrBadPin)) {
				t.Errorf("%v, and the cache has %v", err, kept)
			}
			if _, requests, _ := supplyPin(t, s, c.pin, c.content); err == nil && requests > 0 {
				t.Error("it was downloaded again")
			}
		})
	}
}

func TestAPinPassesTheDialPolicy(t *testing.T) {
	t.Setenv("SLIPWAY_DIAL_DENY", "loopback")
	defer must(dialpolicy.Enforce(t.Context(), fake.NewClientset()))()
	s := NewSupplier(t.Context(), must(NewCache(t.TempDir())), nil)
	if _, requests, err := supplyPin(t, s, Pin{Program: "runc"}, pauseProgram("amd64")); !errors.Is(err, dialpolicy.ErrDenied) || requests > 0 {
		t.Errorf("%d requests: %v", requests, err)
	}
}

func TestOnlyDownloadsThatCannotStillBeRunningAreDeleted(t *testing.T) {
	t.Chdir(t.TempDir())
	longAgo := time.Now().Add(-3 * pinTimeout)
	err := errors.Join(
		os.Mkdir(".partial-killed", 0o700), os.Chtimes(".partial-killed", longAgo, longAgo),
		os.Mkdir(".partial-running", 0o700),
		os.WriteFile("record", nil, 0o600), os.Chtimes("record", longAgo, longAgo),
	)
	if err != nil {
		t.Fatal(err)
	}
	removeStale(".")
	if left, _ := filepath.Glob("*"); !slices.Equal(left, []string{".partial-running", "record"}) {
		t.Errorf("%v are left", left)
	}
}
