package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// ErrUnavailable means that a source answered, and does not have the release.
var ErrUnavailable = errors.New("the source does not have that release")

// Source is somewhere to get releases from.
type Source interface {
	// String names the source in the form that ParseSource accepts, without any password.
	String() string
	// fetch puts a release's files into the cache and returns its manifest.
	fetch(ctx context.Context, f *fetcher, version, arch string) (*Manifest, error)
}

// ParseSource takes upstream, conda-forge, a mirror's or a registry's URL, or the path of a directory or bundle.
func ParseSource(text string) (Source, error) {
	switch {
	case text == "upstream":
		return publicUpstream, nil
	case text == "conda-forge":
		return conda{}, nil
	case strings.HasPrefix(text, "oci://"), strings.HasPrefix(text, "oci+http://"):
		return parseRegistry(text)
	case strings.Contains(text, "://"):
		base, err := url.Parse(text)
		if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
			return nil, errors.New("a mirror's URL starts with http:// or https:// and a host")
		}
		return mirror{base}, nil
	}
	path, err := filepath.Abs(text)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("a source is upstream, conda-forge, a URL, a directory or a bundle: %w", err)
	case info.IsDir():
		return directory(path), nil
	default:
		return bundle(path), nil
	}
}

// ChooseSource parses text, or else SLIPWAY_RELEASE_SOURCE. If both are empty it returns upstream,
// or conda-forge if the release will run on this machine and micromamba is on PATH.
func ChooseSource(text string, local bool) (Source, error) {
	text = cmp.Or(text, os.Getenv("SLIPWAY_RELEASE_SOURCE"))
	if text != "" {
		return ParseSource(text)
	}
	if _, err := exec.LookPath("micromamba"); err == nil && local && runtime.GOOS == "linux" {
		return conda{}, nil
	}
	return publicUpstream, nil
}

// SystemPrograms lists the binaries that a source needs from this machine's own packages.
func SystemPrograms(source Source) []string {
	if _, ok := source.(conda); ok {
		return append([]string{"micromamba"}, fromSystem...)
	}
	return nil
}
