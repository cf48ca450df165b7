package plugins

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/blobs"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (e env) read(path string) []byte {
	e.T.Helper()
	content, err := os.ReadFile(path)
	e.Must(err)
	return content
}

func (e env) sum(path string) string {
	e.T.Helper()
	sum, _, err := blobs.Sum(path)
	e.Must(err)
	return sum
}

// ownModule copies the example out of the repository, where it can import nothing internal.
func (e env) ownModule() string {
	dir := e.T.TempDir()
	root, err := filepath.Abs(repository)
	e.Must(err)
	e.Must(os.CopyFS(dir, os.DirFS(root+"/examples/plugin")))
	module := regexp.MustCompile(`^module .*`).ReplaceAll(e.read(root+"/go.mod"), []byte("module example.com/driver"))
	e.Must(os.WriteFile(dir+"/go.mod", fmt.Appendf(module, "require slipway.dev/slipway v0.0.0\nreplace slipway.dev/slipway => %q\n", root), 0o600))
	e.Must(os.WriteFile(dir+"/go.sum", e.read(root+"/go.sum"), 0o600))
	return dir
}

func (e env) provider(module string) (url string, want func(count string)) {
	cmd := exec.CommandContext(e.T.Context(), build(e.T, module, "./provider", "provider"), "-delay", "2s")
	output, err := cmd.StdoutPipe()
	e.Must(err)
	e.Must(cmd.Start())
	e.T.Cleanup(func() { _ = cmd.Wait() })
	url, err = bufio.NewReader(output).ReadString('\n')
	e.Must(err)
	url = strings.TrimSpace(url)
	return url, func(count string) {
		e.T.Helper()
		response, err := http.Get(url + "/count")
		e.Must(err)
		defer func() { _ = response.Body.Close() }()
		if got, _ := io.ReadAll(response.Body); string(got) != count {
			e.T.Fatalf("the provider has %s clusters that were ever made, not %s", got, count)
		}
	}
}

func example(name, config string) string {
	return "{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: " + name + "}, " +
		"spec: {engine: {driver: example, credentialSecret: token, config: " + config + "}}}\n"
}

func TestTheExamplePluginRunsAClusterThroughKillsAndNewVersions(t *testing.T) {
	e := setUp(t)
	module := e.ownModule()
	first, second := build(t, module, ".", "slipway-driver-example"), build(t, module, ".", "second", "-X main.version=2.0.0")
	endpoint, wantAtProvider := e.provider(module)
	e.PutSecret("token", v1.SecretTypeCredential, map[string]string{"token": "open-sesame\n"})

	e.slipway(example("a", "{}"), "apply -f -", 2, `unknown engine driver "example"`)
	driver := "{apiVersion: slipway.dev/v1, kind: Driver, metadata: {name: example}, spec: {url: 'file:///x', sha256: " + e.sum(first) + "}}"
	e.slipway(example("a", "{}")+"---\n"+driver, "validate -f -", 0, "cluster/a is valid")
	e.Apply("Cluster", "a", "{engine: {driver: example, credentialSecret: token}}")
	e.Await("a", v1.ClusterPending, "waiting for a driver")
	e.slipway("", "driver add "+first+" --endpoint "+endpoint, 0, "driver/example is ready")
	e.Await("a", v1.ClusterProvisioning, "the provider to build")
	e.killPlugin()
	e.Await("a", v1.ClusterReady, "")
	e.awaitDriver("example", "Ready", 1)
	e.slipway("", "driver list", 0, "example", "1.0.0", "native", "built in")
	e.slipway("", "driver describe example", 0, "How many nodes", "(in credentialSecret)")
	e.slipway("", "kubeconfig a", 0, "cluster-1.invalid")

	e.slipway(example("a", "{nodes: 0}"), "apply -f -", 2, "spec.engine.config.nodes")
	e.slipway(example("a", "{token: hunter2}"), "apply -f -", 2, "spec.engine.config.token: it is secret", "credentialSecret")
	e.slipway(example("a", "{nodes: 3}"), "plan -f -", 0, "cluster/a")
	e.slipway(example("a", "{nodes: 3}"), "apply -f - --yes", 0, "configured")
	e.Await("a", v1.ClusterUpdating, "the provider to build")
	e.killPlugin()
	if nodes := e.Await("a", v1.ClusterReady, "").Status.Nodes; nodes.Summary != "3/3" {
		t.Errorf("%+v", nodes)
	}

	broken := filepath.Join(t.TempDir(), "broken")
	e.Must(os.WriteFile(broken, []byte("#!/bin/sh\nexit 1\n"), 0o700))
	e.slipway("", "driver add --name example "+broken, 1, "keeps its earlier version")
	e.Restart()
	e.slipway(example("a", "{nodes: 4}"), "apply -f - --yes --wait", 0)
	images := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer images.Close()
	repo, err := name.NewRepository(images.Listener.Addr().String() + "/drivers/slipway-driver-example")
	e.Must(err)
	e.Must(remote.WriteLayer(repo, static.NewLayer(e.read(second), "application/octet-stream")))
	e.slipway("", "driver add oci://"+repo.Name()+":v2 --sha256 "+e.sum(second), 0, "driver/example is ready")
	e.slipway("", "driver describe example", 0, "2.0.0")

	e.patchDriver("example", `{"active": false}`)
	e.awaitDriver("example", "Inactive", 0)
	e.slipway(example("a", "{nodes: 5}"), "apply -f - --yes", 0)
	e.Await("a", v1.ClusterUpdating, "spec.active is false")
	e.patchDriver("example", `{"active": true}`)
	e.Await("a", v1.ClusterReady, "")

	e.slipway("", "driver remove example", 1, "is in use", e.Namespace+"/a")
	e.slipway("", "driver remove native", 2, "built in")
	e.Must(e.API.Drivers().Delete(t.Context(), "example", metav1.DeleteOptions{}))
	wantAtProvider("1 of 1")
	e.Delete("Cluster", "a")
	e.Await("a", v1.ClusterDeleting, "the provider to delete")
	e.killPlugin()
	e.AwaitGone("Cluster", "a")
	wantAtProvider("0 of 1")
	e.AwaitGone("Driver", "example")
}

func TestAWrongChecksumIsRefusedBeforeAnythingRuns(t *testing.T) {
	e := setUp(t)
	dir := t.TempDir()
	script, program := []byte("#!/bin/sh\ntouch '"+dir+"/ran'\n"), filepath.Join(dir, "x")
	e.Must(os.WriteFile(program, script, 0o700))
	site := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, bytes.NewReader(script)) }))
	defer site.Close()
	wrong := strings.Repeat("0", 64)
	e.slipway("", "driver add "+site.URL+"/x --sha256 "+wrong, 1, "certificate")
	usual := http.DefaultClient.Transport
	http.DefaultClient.Transport = site.Client().Transport
	defer func() { http.DefaultClient.Transport = usual }()

	e.slipway("", "driver add "+site.URL+"/x", 2, "needs --sha256")
	e.slipway("", "driver add http://127.0.0.1/x --sha256 "+wrong, 2, "https, file or oci")
	e.slipway("", "driver add "+program+" --sha256 "+wrong, 2, "its SHA-256 is "+e.sum(program))
	e.slipway("", "driver add "+program+" --name native", 2, "built-in")
	for _, from := range []string{"file://" + program, site.URL + "/x?signed"} {
		e.slipway("", "driver add "+from+" --sha256 "+wrong, 1, "checksum mismatch", e.sum(program))
	}
	if _, err := os.Stat(dir + "/ran"); err == nil {
		t.Fatal("it has run")
	}
	e.slipway("", "driver add "+site.URL+"/x --sha256 "+e.sum(program), 1, "did not answer as a Slipway plugin")
	e.read(dir + "/ran")
	e.patchDriver("x", `{"serverIdentity": {"namespaces": ["other"]}}`)
	e.slipway("y\n", "driver remove x", 2, "add --yes")
	e.slipway("", "driver remove x --yes", 0)
}
