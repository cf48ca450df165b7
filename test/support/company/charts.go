package company

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"log"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Chart packages files as the chart "app", with version 1.0.0 unless they include a Chart.yaml.
func Chart(t testing.TB, files map[string]string) []byte {
	t.Helper()
	all := map[string]string{"Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}"}
	maps.Copy(all, files)
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for _, file := range slices.Sorted(maps.Keys(all)) {
		must(t, archive.WriteHeader(&tar.Header{Name: "app/" + file, Mode: 0o644, Size: int64(len(all[file]))}))
		_, err := io.WriteString(archive, all[file])
		must(t, err)
	}
	must(t, archive.Close())
	must(t, zipped.Close())
	return packed.Bytes()
}

// Artifact is a chart as an OCI registry stores it.
func Artifact(t testing.TB, chart []byte) ociv1.Image {
	t.Helper()
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), "application/vnd.cncf.helm.config.v1+json")
	artifact, err := mutate.Append(base, mutate.Addendum{Layer: static.NewLayer(chart, "application/vnd.cncf.helm.chart.content.v1.tar+gzip")})
	must(t, err)
	return artifact
}

// Registry returns a registry that serves images by their paths and tags.
func Registry(t testing.TB, images map[string]ociv1.Image) http.Handler {
	t.Helper()
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	address := Serve(t, Listen(t), store)
	for path, image := range images {
		tag, err := name.NewTag(address + "/" + path)
		must(t, err)
		must(t, remote.Write(tag, image))
	}
	return store
}
