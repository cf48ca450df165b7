package release

import (
	"bytes"
	"context"
	"net/url"

	"golang.org/x/sync/errgroup"
)

// parallelDownloads is how many files are fetched at once.
const parallelDownloads = 4

// mirror is a web server in front of a directory that Export wrote.
type mirror struct{ base *url.URL }

func (s mirror) String() string { return s.base.Redacted() }

func (s mirror) fetch(ctx context.Context, f *fetcher, version, arch string) (*Manifest, error) {
	from := s.base.JoinPath(manifestPath(version, arch))
	raw, err := f.small(ctx, from)
	if err != nil {
		return nil, err
	}
	m, err := parseManifest(from.Redacted(), bytes.NewReader(raw))
	if err != nil {
		return nil, err
	}
	return m, f.fetchMissing(ctx, m, func(ctx context.Context, a namedArtifact) error {
		_, err := f.downloadBlob(ctx, a.name, s.base.JoinPath(blobPath(a.SHA256)), a.SHA256)
		return err
	})
}

// fetchMissing calls fetch, concurrently, for each file of a release that is not cached.
func (f *fetcher) fetchMissing(ctx context.Context, m *Manifest, fetch func(context.Context, namedArtifact) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	for _, a := range f.missing(m) {
		group.Go(func() error { return fetch(ctx, a) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return f.complete(m)
}
