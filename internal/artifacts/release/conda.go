package release

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// fromSystem are the binaries that conda-forge lacks, or that it links against libraries in its own prefix.
var fromSystem = slices.Concat(containerdPrograms, []string{"runc", "busybox"})

// conda is conda-forge through micromamba, which checks each package's digest itself.
type conda struct{}

func (conda) String() string { return "conda-forge" }

func (conda) fetch(ctx context.Context, f *fetcher, version, arch string) (*Manifest, error) {
	if runtime.GOOS != "linux" || arch != runtime.GOARCH {
		return nil, fmt.Errorf("%w: it takes containerd from this machine, which is not linux/%s; use upstream", ErrUnavailable, arch)
	}
	for _, name := range fromSystem {
		if _, err := exec.LookPath(name); err != nil {
			return nil, fmt.Errorf("%s is not on PATH; `slipway doctor` says how to install it", name)
		}
	}
	prefix := filepath.Join(f.scratch, "conda")
	if err := os.RemoveAll(prefix); err != nil {
		return nil, err
	}
	transfer := f.progress("conda-forge packages", 0)
	err := installPackages(ctx, prefix, strings.TrimPrefix(version, "v"))
	transfer.End(err)
	if err != nil {
		return nil, err
	}
	return f.assemble(ctx, version, arch, func(name string) (string, error) {
		if slices.Contains(fromSystem, name) {
			return exec.LookPath(name)
		}
		return findProgram(prefix, name)
	})
}

func installPackages(ctx context.Context, prefix, version string) error {
	cmd := exec.CommandContext(ctx, "micromamba", "create", "--yes", "--json", "--prefix", prefix, "--channel", "conda-forge", "--override-channels",
		"kubernetes-server=="+version, "kubernetes-client=="+version, "cni-plugins", "coredns")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err == nil {
		return nil
	}
	var report struct {
		Problems []string `json:"solver_problems"`
	}
	if json.Unmarshal(stdout, &report) == nil && len(report.Problems) > 0 {
		return fmt.Errorf("%w: %s", ErrUnavailable, strings.Join(report.Problems, "; "))
	}
	return fmt.Errorf("micromamba create: %w: %s", errors.Join(ctx.Err(), err), bytes.TrimSpace(stderr.Bytes()))
}

func findProgram(prefix, name string) (found string, err error) {
	err = filepath.WalkDir(prefix, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() != name {
			return err
		}
		found = path
		return fs.SkipAll
	})
	if err == nil && found == "" {
		err = fmt.Errorf("the packages have no %s", name)
	}
	return found, err
}

// assemble builds a release from binaries on this machine.
func (f *fetcher) assemble(ctx context.Context, version, arch string, find func(name string) (string, error)) (*Manifest, error) {
	if runtime.GOOS != "linux" || arch != runtime.GOARCH {
		return nil, fmt.Errorf("%w: unpackaged binaries are run to read their versions, so they must be built for this machine", ErrUnavailable)
	}
	m := &Manifest{FormatVersion: FormatVersion, Version: version, Arch: arch, Programs: map[string]Artifact{}}
	for _, name := range allPrograms {
		path, err := find(name)
		if err == nil {
			m.Programs[name], err = f.copyFile(name, path, Artifact{})
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
	}
	found, err := programVersion(ctx, f.cache.Blobs().Path(m.Programs["kube-apiserver"].SHA256))
	if err != nil {
		return nil, fmt.Errorf("kube-apiserver: %w", err)
	}
	if "v"+found != version {
		return nil, fmt.Errorf("%w: its kube-apiserver is v%s", ErrUnavailable, found)
	}
	// ctr ships with containerd and has its version.
	if m.ContainerdVersion, err = programVersion(ctx, f.cache.Blobs().Path(m.Programs["ctr"].SHA256)); err != nil {
		return nil, fmt.Errorf("ctr: %w", err)
	}
	contents := map[string][]byte{}
	for _, name := range []string{"coredns", "busybox"} {
		path, err := find(name)
		if err == nil {
			contents[name], err = os.ReadFile(path)
		}
		if err == nil {
			err = RequireStatic(path, contents[name])
		}
		if err != nil {
			return nil, err
		}
	}
	check, err := busyboxImage(arch, contents["busybox"])
	if err != nil {
		return nil, err
	}
	return m, f.addImages(m, contents["coredns"], check)
}

var threeNumbers = regexp.MustCompile(`[0-9]+\.[0-9]+\.[0-9]+`)

func programVersion(ctx context.Context, path string) (string, error) {
	text, err := exec.CommandContext(ctx, path, "--version").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("run it with --version: %w: %s", err, bytes.TrimSpace(text))
	}
	if found := threeNumbers.Find(text); found != nil {
		return string(found), nil
	}
	return "", fmt.Errorf("no version in %q", text)
}
