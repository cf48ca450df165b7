// Package helmchart downloads Helm charts from repositories, URLs and OCI registries.
package helmchart

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"slipway.dev/slipway/internal/security/reply"
	"slipway.dev/slipway/internal/sys/confined"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// The limits of a download.
const (
	maxArchiveBytes = 20 << 20
	maxIndexBytes   = 64 << 20
)

// ErrRefused means that trying again would not help.
var ErrRefused = errors.New("the chart is refused")

type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) Unwrap() error   { return ErrRefused }

const chartLayer = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"

// Source is where a chart is downloaded from.
type Source struct {
	v1.Chart
	// Username and Password are sent only to the host of the repository or URL, and to the token service that a registry names.
	Username, Password string
	Transport          http.RoundTripper
}

// Fetch returns the chart's archive. A tenant chooses the server, so no error quotes its response.
func (s Source) Fetch(ctx context.Context) ([]byte, error) {
	if strings.HasPrefix(s.Repository, "oci://") {
		return s.pull(ctx, strings.TrimRight(s.Repository, "/")+"/"+s.Name, s.Version, "")
	}
	if s.URL != "" {
		return s.get(ctx, s.URL, "", maxArchiveBytes)
	}
	base, err := url.Parse(strings.TrimRight(s.Repository, "/") + "/index.yaml")
	if err != nil {
		return nil, err
	}
	index, err := s.get(ctx, base.String(), "", maxIndexBytes)
	if err != nil {
		return nil, err
	}
	found, err := searchIndex.Run(ctx, search{index, s.Name, s.Version}, confined.Access[searchResult]{})
	if err != nil || found.Problem != "" {
		// The repository may have it later, so this is not ErrRefused.
		return nil, errors.New(base.String() + ": " + cmp.Or(found.Problem, fmt.Sprint(err)))
	}
	at, err := base.Parse(found.URLs[0])
	if err != nil {
		return nil, fmt.Errorf("%s gives no URL for it that can be read", base)
	}
	what := "the archive that " + base.Redacted() + " lists"
	if at.Scheme == "oci" {
		if at.Host != base.Host {
			s.Username, s.Password = "", ""
		}
		// The digest in the index is not checked, since some repositories list that of the manifest. The registry's own digests are.
		return s.pull(ctx, at.String(), found.Version, what)
	}
	content, err := s.get(ctx, at.String(), what, maxArchiveBytes)
	if err == nil && Verify(content, strings.TrimPrefix(found.Digest, "sha256:")) != nil {
		err = fmt.Errorf("%s does not have the SHA-256 that is listed with it", what)
	}
	return content, err
}

// Verify checks an archive against a checksum, if there is one.
func Verify(content []byte, want string) error {
	if got := fmt.Sprintf("%x", sha256.Sum256(content)); want != "" && !strings.EqualFold(got, want) {
		return fmt.Errorf("its archive has the SHA-256 %s, not %s", got, want)
	}
	return nil
}

var errPlainHTTP = reply.Errorf("charts are fetched over HTTPS only")

// httpsOnly refuses plain HTTP, which a redirect could ask for, and which the registry library tries for private addresses.
type httpsOnly struct{ next http.RoundTripper }

func (t httpsOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" {
		return nil, errPlainHTTP
	}
	return reply.Transport{Next: t.next}.RoundTrip(r)
}

// get downloads a file. Its errors name the address, unless what is set: that describes an address which came from a response.
func (s Source) get(ctx context.Context, address, what string, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	what = cmp.Or(what, request.URL.Redacted())
	own, err := url.Parse(cmp.Or(s.URL, s.Repository))
	if err != nil {
		return nil, err
	}
	login := func(r *http.Request, before []*http.Request) error {
		r.Header.Del("Authorization")
		if s.Username != "" && r.URL.Host == own.Host {
			r.SetBasicAuth(s.Username, s.Password)
		}
		if len(before) >= 10 {
			return reply.Errorf("it redirects too often")
		}
		return nil
	}
	_ = login(request, nil)
	response, err := (&http.Client{Transport: httpsOnly{s.Transport}, CheckRedirect: login}).Do(request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", what, reply.Hide(err))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", what, response.Status)
	}
	return readUpTo(response.Body, limit, what)
}

func readUpTo(r io.Reader, limit int64, what string) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(content)) > limit {
		return nil, refusal(fmt.Sprintf("%s is larger than %d MiB", what, limit>>20))
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", what, reply.Hide(err))
	}
	return content, nil
}

// pull downloads a chart from an oci:// URL. version is its tag, unless the URL has a tag or a digest. See get for what.
func (s Source) pull(ctx context.Context, address, version, what string) ([]byte, error) {
	// A tag cannot hold a plus sign, so Helm pushes it as an underscore.
	toTag := strings.NewReplacer("+", "_").Replace
	reference, err := name.ParseReference(toTag(strings.TrimPrefix(address, "oci://")), name.WithDefaultTag(toTag(version)))
	if err != nil {
		return nil, refusal(cmp.Or(what, address) + " is not a valid OCI reference")
	}
	what = cmp.Or(what, reference.Name())
	archive, err := s.pullReference(ctx, reference, what)
	if err == nil || reply.Has[refusal](err) {
		return archive, err
	}
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		return nil, fmt.Errorf("%s: the registry answered %s", what, reply.Status(answer.StatusCode))
	}
	return nil, fmt.Errorf("%s: %w", what, reply.Hide(err))
}

func (s Source) pullReference(ctx context.Context, reference name.Reference, what string) ([]byte, error) {
	login := authn.Anonymous
	if s.Username != "" {
		login = &authn.Basic{Username: s.Username, Password: s.Password}
	}
	image, err := remote.Image(reference, remote.WithContext(ctx), remote.WithAuth(login), remote.WithTransport(httpsOnly{s.Transport}))
	if err != nil {
		return nil, err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	for _, described := range manifest.Layers {
		if described.MediaType != chartLayer {
			continue
		}
		layer, err := image.LayerByDigest(described.Digest)
		if err != nil {
			return nil, err
		}
		content, err := layer.Compressed()
		if err != nil {
			return nil, err
		}
		archive, err := readUpTo(content, maxArchiveBytes, what)
		return archive, errors.Join(err, content.Close())
	}
	return nil, refusal(what + " is not a Helm chart")
}
