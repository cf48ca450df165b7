package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/x509"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/sys/atomicfile"
)

const (
	binDir = "usr/local/bin/"
	user   = "65532:65532"
)

// entry is a file or, if it has no content, whatever its header describes.
type entry struct {
	tar.Header
	content []byte
}

func file(path string, mode int64, content []byte) entry {
	return entry{tar.Header{Name: path, Mode: mode, Size: int64(len(content))}, content}
}

// newLayer builds a layer without timestamps, so that the same binaries always give the same digest.
func newLayer(entries ...entry) (ociv1.Layer, error) {
	var packed bytes.Buffer
	zipper, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	archive := tar.NewWriter(zipper)
	for _, e := range entries {
		if err := archive.WriteHeader(&e.Header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(e.content); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(archive.Close(), zipper.Close()); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil },
		tarball.WithMediaType(types.OCILayer))
}

func baseLayer(authorities string) (ociv1.Layer, error) {
	trusted, err := os.ReadFile(authorities)
	if err != nil {
		return nil, err
	}
	if !x509.NewCertPool().AppendCertsFromPEM(trusted) || bytes.Contains(trusted, []byte("PRIVATE KEY")) {
		return nil, fmt.Errorf("%s must hold PEM certificates and no key", authorities)
	}
	entries := []entry{{Header: tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}}}
	for _, dir := range []string{"etc/", "etc/ssl/", "etc/ssl/certs/", "usr/", "usr/local/", binDir} {
		entries = append(entries, entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}})
	}
	return newLayer(append(entries, file("etc/ssl/certs/ca-certificates.crt", 0o444, trusted),
		file("etc/passwd", 0o444, []byte("slipway:x:"+user+"::/tmp:\n")))...)
}

// programLayer returns a layer with one binary, and that binary's architecture.
func programLayer(path string) (ociv1.Layer, string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, "", err
	}
	if err := release.RequireStatic(path, content); err != nil {
		return nil, "", err
	}
	program, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return nil, "", err
	}
	arch, ok := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[program.Machine]
	if !ok {
		return nil, "", fmt.Errorf("%s is for neither amd64 nor arm64", path)
	}
	layer, err := newLayer(file(binDir+"slipway-linux-"+arch, 0o555, content))
	return layer, arch, err
}

// build returns an image for each binary's architecture. Each image contains all the binaries, because the others are the agents for nodes
// of those architectures. A registry stores each only once.
func build(programs []string, authorities string) (ociv1.ImageIndex, error) {
	base, err := baseLayer(authorities)
	if err != nil {
		return nil, err
	}
	byArch := map[string]ociv1.Layer{}
	for _, path := range programs {
		layer, arch, err := programLayer(path)
		if err != nil {
			return nil, err
		}
		byArch[arch] = layer
	}
	if len(byArch) == 0 || len(byArch) != len(programs) {
		return nil, errors.New("name one program for each architecture")
	}
	arches, shared := slices.Sorted(maps.Keys(byArch)), []ociv1.Layer{base}
	for _, arch := range arches {
		shared = append(shared, byArch[arch])
	}
	var index ociv1.ImageIndex = empty.Index
	for _, arch := range arches {
		link, err := newLayer(entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: binDir + "slipway", Linkname: "slipway-linux-" + arch, Mode: 0o777}})
		if err != nil {
			return nil, err
		}
		image, err := mutate.ConfigFile(empty.Image, &ociv1.ConfigFile{OS: "linux", Architecture: arch, RootFS: ociv1.RootFS{Type: "layers"}, Config: ociv1.Config{
			Entrypoint: []string{"/" + binDir + "slipway"}, Env: []string{"PATH=/usr/local/bin"}, User: user,
			Labels: map[string]string{"org.opencontainers.image.title": "Slipway", "org.opencontainers.image.licenses": "Apache-2.0"},
		}})
		if err == nil {
			image, err = mutate.AppendLayers(mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON),
				append(slices.Clone(shared), link)...)
		}
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image,
			Descriptor: ociv1.Descriptor{Platform: &ociv1.Platform{OS: "linux", Architecture: arch}}})
	}
	return index, nil
}

func writeArchive(path string, tag name.Tag, index ociv1.ImageIndex) error {
	dir, err := os.MkdirTemp(filepath.Dir(path), ".image-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	store, err := layout.Write(dir, empty.Index)
	if err == nil {
		err = store.AppendIndex(index, layout.WithAnnotations(map[string]string{"io.containerd.image.name": tag.String(),
			"org.opencontainers.image.ref.name": tag.TagStr()}))
	}
	if err != nil {
		return err
	}
	r, w := io.Pipe()
	defer func() { _ = r.Close() }()
	go func() {
		archive := tar.NewWriter(w)
		w.CloseWithError(errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close()))
	}()
	return atomicfile.WriteFrom(path, r, 0o644)
}
