package release

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Registry is where releases are pushed to, or pulled from.
type Registry struct {
	// Prefix is the registry as written in image names, with an optional path.
	Prefix string
	// With no Username, the credentials are those of `docker login`.
	Username, Password string
	CACert             []byte
	PlainHTTP          bool
}

func (r Registry) options() ([]remote.Option, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if len(r.CACert) > 0 && !roots.AppendCertsFromPEM(r.CACert) {
		return nil, errors.New("the CA file holds no PEM certificate")
	}
	transport := remote.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	login := remote.WithAuthFromKeychain(authn.DefaultKeychain)
	if r.Username != "" {
		login = remote.WithAuth(&authn.Basic{Username: r.Username, Password: r.Password})
	}
	return []remote.Option{login, remote.WithTransport(requireHTTPS{transport, r.PlainHTTP})}, nil
}

func (r Registry) naming() []name.Option {
	if r.PlainHTTP {
		return []name.Option{name.Insecure}
	}
	return nil
}

// Push writes the system images of releases under a registry's prefix, each with all the architectures that are given.
func (c *Cache) Push(ctx context.Context, to Registry, releases []*Manifest, pushed func(image string)) error {
	options, err := to.options()
	if err != nil {
		return err
	}
	indexes := map[string]ociv1.ImageIndex{}
	for _, m := range releases {
		for image, archive := range m.Images {
			content, err := tarball.ImageFromPath(c.Blobs().Path(archive.SHA256), nil)
			if err != nil {
				return fmt.Errorf("read the %s image of %s: %w", image, m.Version, err)
			}
			full := ImageName(to.Prefix, image, m.Version)
			if indexes[full] == nil {
				indexes[full] = mutate.IndexMediaType(empty.Index, "application/vnd.docker.distribution.manifest.list.v2+json")
			}
			platform := ociv1.Descriptor{Platform: &ociv1.Platform{OS: "linux", Architecture: m.Arch}}
			indexes[full] = mutate.AppendManifests(indexes[full], mutate.IndexAddendum{Add: content, Descriptor: platform})
		}
	}
	for _, full := range slices.Sorted(maps.Keys(indexes)) {
		tag, err := name.NewTag(full, to.naming()...)
		if err == nil {
			err = remote.WriteIndex(tag, indexes[full], append(options, remote.WithContext(ctx))...)
		}
		if err != nil {
			return fmt.Errorf("push %s: %w", full, err)
		}
		pushed(full)
	}
	return nil
}

// requireHTTPS keeps the library from falling back to HTTP, and sending the password in clear text, as it does for private addresses.
type requireHTTPS struct {
	next      http.RoundTripper
	plainHTTP bool
}

func (t requireHTTPS) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" && !t.plainHTTP {
		return nil, errors.New("refusing to fall back to plain HTTP")
	}
	return t.next.RoundTrip(r)
}
