package plugins

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/artifacts/release"
)

const (
	maxProgramBytes = 1 << 30
	fetchTimeout    = 10 * time.Minute
)

// source is one version of a plugin.
type source struct{ url, sha256 string }

// Store returns the directory of plugin binaries. It is separate from the releases, because nodes can read those.
func Store(cache *release.Cache) blobs.Dir { return blobs.Dir(filepath.Join(cache.Dir(), "plugins")) }

// fetch downloads a binary into the store, unless it is there. A binary with the wrong checksum is not kept.
func fetch(ctx context.Context, store blobs.Dir, from source) error {
	if !blobs.Valid(from.sha256) {
		return errors.New("spec.sha256 is not a SHA-256")
	}
	if sum, _, err := blobs.Sum(store.Path(from.sha256)); err == nil && sum == from.sha256 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	content, err := open(ctx, from)
	if err == nil {
		defer func() { _ = content.Close() }()
		_, _, err = store.Put(http.MaxBytesReader(nil, content, maxProgramBytes), from.sha256)
	}
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		err = fmt.Errorf("it has more than %d MiB", maxProgramBytes>>20)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		// The URL that a redirect led to may be signed.
		err = failed.Err
	}
	if err != nil {
		shown, _, _ := strings.Cut(from.url, "?")
		return fmt.Errorf("get %s: %w", shown, err)
	}
	return nil
}

func open(ctx context.Context, from source) (io.ReadCloser, error) {
	if reference, ok := strings.CutPrefix(from.url, "oci://"); ok {
		parsed, err := name.ParseReference(reference)
		if err != nil {
			return nil, err
		}
		// A registry keeps a file under its SHA-256, so no tag or manifest is needed to find it.
		layer, err := remote.Layer(parsed.Context().Digest("sha256:"+from.sha256),
			remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithTransport(http.DefaultTransport))
		if err != nil {
			return nil, err
		}
		return layer.Compressed()
	}
	at, err := url.Parse(from.url)
	if err != nil {
		return nil, err
	}
	if at.Scheme == "file" {
		if info, err := os.Stat(at.Path); err == nil && !info.Mode().IsRegular() {
			return nil, errors.New("it is not a regular file")
		}
		return os.Open(at.Path)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, from.url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode)), response.Body.Close())
	}
	return response.Body, nil
}
