package main

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
)

var library = regexp.MustCompile(`(/\S+) \(0x`)

// kubeadmImages builds kubeadm's images from the release's binaries, and returns their blobs. The first is kube-proxy's.
func (b *bench) kubeadmImages(ctx context.Context) (blobs []string, _ error) {
	if b.images != nil {
		return b.images, nil
	}
	nft, nftErr := exec.LookPath("nft")
	busybox, err := exec.LookPath("busybox")
	if err := errors.Join(nftErr, err); err != nil {
		return nil, err
	}
	etcd := b.dir + "/etcd"
	if err := os.WriteFile(etcd, []byte("#!/bin/sh\nexec /usr/local/bin/slipway etcd \"$@\"\n"), 0o700); err != nil {
		return nil, err
	}
	for _, component := range []string{nodeconfig.KubeProxy, nodeconfig.Etcd, nodeconfig.APIServer, nodeconfig.ControllerManager, nodeconfig.Scheduler} {
		files, tag := map[string]string{"/usr/local/bin/" + component: b.blob(component)}, b.release.Version
		switch component {
		case nodeconfig.Etcd:
			files, tag = map[string]string{"/usr/local/bin/etcd": etcd, "/usr/local/bin/slipway": b.program, "/bin/sh": busybox}, kubeadmEtcd
		case nodeconfig.KubeProxy:
			files["/usr/local/bin/nft"] = nft
		}
		// The Kubernetes binaries need no shared library, except for the dynamic loader that nft also needs.
		for _, program := range append(slices.Collect(maps.Values(files)), nft) {
			// ldd fails for a binary that needs no shared library.
			needed, _ := exec.CommandContext(ctx, "ldd", program).Output()
			for _, found := range library.FindAllStringSubmatch(string(needed), -1) {
				files[found[1]] = found[1]
			}
		}
		blob, err := b.image(kubeadmRepository+"/"+component+":"+tag, files)
		if err != nil {
			return nil, err
		}
		blobs = append(blobs, blob)
	}
	b.images = blobs
	return blobs, nil
}

// image stores an image of this machine's files, which are keyed by their paths in the image.
func (b *bench) image(reference string, files map[string]string) (blob string, _ error) {
	var layer, archive bytes.Buffer
	w := tar.NewWriter(&layer)
	for path, from := range files {
		content, err := os.ReadFile(from)
		if err != nil {
			return "", err
		}
		// Writing to memory cannot fail.
		_ = w.WriteHeader(&tar.Header{Name: path[1:], Mode: 0o755, Size: int64(len(content))})
		_, _ = w.Write(content)
	}
	tag, tagErr := name.NewTag(reference)
	image, err := mutate.ConfigFile(empty.Image, &ociv1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: ociv1.RootFS{Type: "layers"}, Config: ociv1.Config{Env: []string{"PATH=/usr/local/bin"}},
	})
	if err = errors.Join(err, tagErr, w.Close()); err == nil {
		image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	}
	if err == nil {
		err = tarball.Write(tag, image, &archive)
	}
	if err == nil {
		blob, _, err = b.cache.Blobs().Put(&archive, "")
	}
	return blob, err
}
