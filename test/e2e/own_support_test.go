package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

// ownCluster is a cluster whose spec a test changes a part at a time.
type ownCluster struct {
	*site
	// components and rest are fields of spec.components and of spec, and pool is more of the pool's.
	components, rest map[string]string
	pool             string
	// objects are written with the Cluster.
	objects   []string
	downloads *httptest.Server
}

func (c *ownCluster) file() string {
	fields := func(all map[string]string) (text string) {
		for _, key := range slices.Sorted(maps.Keys(all)) {
			text += key + ": " + all[key] + ", "
		}
		return text
	}
	const machine = "machine: {driver: sandbox, config: {zone: a}}"
	return c.write("dev.yaml", strings.Join(append(slices.Clone(c.objects), fmt.Sprintf(
		"{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: dev}, spec: {%s components: {%s}, controlPlane: {%s}, pools: [{name: w, %[3]s, %s}]}}",
		fields(c.rest), fields(c.components), machine, c.pool)), "\n---\n"))
}

func (c *ownCluster) apply() {
	c.t.Helper()
	c.slipway("apply", "-f", c.file(), "--wait", "--yes", "--timeout", (2 * patience).String())
}

func (c *ownCluster) read(path string) []byte {
	c.t.Helper()
	content, err := os.ReadFile(path)
	c.must(err)
	return content
}

func (c *ownCluster) released(name string) []byte {
	return c.read(c.cache.Blobs().Path(c.release.Programs[name].SHA256))
}

// build compiles a package into a static binary.
func (c *ownCluster) build(pkg string) []byte {
	c.t.Helper()
	path := filepath.Join(c.dir, "built")
	cmd := exec.CommandContext(c.t.Context(), "go", "build", "-ldflags", "-s -w", "-o", path, pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		c.t.Fatalf("%v: %s", err, output)
	}
	return c.read(path)
}

// pin serves another build of a binary, and returns its pin and its digest.
func (c *ownCluster) pin(version string, program []byte) (pin, digest string) {
	program = append(program, "another build"...)
	digest = fmt.Sprintf("%x", sha256.Sum256(program))
	c.write(digest, string(program))
	return fmt.Sprintf("pin: {version: %q, url: %q, sha256: %q}", version, c.downloads.URL+"/"+digest, digest), digest
}

func (c *ownCluster) awaitMessage(texts ...string) {
	c.t.Helper()
	await.NilWithin(c.t, patience, func() error {
		if message := c.status().Message; slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(message, text) }) {
			return fmt.Errorf("want %q: %s", texts, message)
		}
		return nil
	})
}

func (c *ownCluster) awaitVersions(holds func(v1.Machine) bool) {
	c.t.Helper()
	await.Nil(c.t, func() error {
		for _, m := range c.machines("") {
			if !holds(m) {
				return fmt.Errorf("%s reports %+v", m.Name, m.Status.Versions)
			}
		}
		return nil
	})
}

// wantRuns checks the digest of the binary that each process with the given name runs.
func (c *ownCluster) wantRuns(process, digest string) {
	c.t.Helper()
	found, pids := false, c.processes()
	for _, m := range c.machines("") {
		if pid := pids[m.Name+"/"+process]; pid != 0 {
			if found = true; !strings.HasPrefix(c.on(m, fmt.Sprintf("sha256sum /proc/%d/exe", pid)), digest) {
				c.t.Errorf("%s on %s is not the build %s", process, m.Name, digest)
			}
		}
	}
	if !found {
		c.t.Errorf("no machine runs %s", process)
	}
}

// containers lists the containers that the kubelets report, and their running tasks in containerd.
func (c *ownCluster) containers() string {
	const format = `jsonpath={range .items[*]}{.metadata.uid} {.status.containerStatuses[*].containerID} ` +
		`{.status.containerStatuses[*].restartCount}{"\n"}{end}`
	text := c.kubectl("get", "pods", "-A", "-l", "!slipway.dev/probe", "-o", format)
	for _, m := range c.machines("") {
		for line := range strings.Lines(c.on(m, "/var/lib/slipway/bin/ctr -n k8s.io tasks list | grep RUNNING | sort")) {
			// The containers of the health probe come and go, and outlive their pods by a moment.
			if task := strings.Fields(line); strings.Contains(text, "://"+task[0]) {
				text += strings.Join(task, " ") + "\n"
			}
		}
	}
	return text
}

// rolls applies the spec, which must restart just these processes, given as role/name, and no pod.
func (c *ownCluster) rolls(want ...string) {
	c.t.Helper()
	before, pods := c.processes(), c.containers()
	c.apply()
	var restarted []string
	for key, pid := range c.processes() {
		_, process, _ := strings.Cut(key, "/")
		// These exit if the only API server is unavailable for longer than their lease.
		holdsLease := process == nodeconfig.ControllerManager || process == nodeconfig.Scheduler
		deposed := holdsLease && (slices.Contains(want, "control/etcd") || slices.Contains(want, "control/kube-apiserver"))
		if pid != before[key] && !deposed {
			restarted = append(restarted, map[bool]string{true: "worker/", false: "control/"}[strings.HasPrefix(key, "dev-w-")]+process)
		}
	}
	if slices.Sort(restarted); !slices.Equal(restarted, want) {
		c.t.Errorf("restarted %v, want %v", restarted, want)
	}
	if now := c.containers(); now != pods {
		c.t.Errorf("the containers were\n%s\nand are\n%s", pods, now)
	}
}

const extension = `{apiVersion: v1, kind: Pod, metadata: {name: extension, labels: {app: extension}},
  spec: {containers: [{name: c, image: "example.com/extension:1",
  command: [/extension], readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1},
  env: [{name: PAIR, value: %q}, {name: FRONT_PROXY, value: %q}]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: extension}, spec: {selector: {app: extension}, ports: [{port: 443, targetPort: 8443}]}}
---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.test.example.com},
  spec: {group: test.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1, caBundle: %q, service: {namespace: default, name: extension}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: extension},
  webhooks: [{name: test.example.com, sideEffects: None,
  admissionReviewVersions: [v1], rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [resourcequotas]}],
  clientConfig: {caBundle: %[3]q, service: {namespace: default, name: extension, path: /admit}}}]}`

func (c *ownCluster) installExtension() {
	base, err := tarball.ImageFromPath(c.cache.Blobs().Path(c.release.Images[release.ImageCheck].SHA256), nil)
	c.must(err)
	var layer bytes.Buffer
	program, files := c.build("./testdata/extension"), tar.NewWriter(&layer)
	c.must(files.WriteHeader(&tar.Header{Name: "extension", Mode: 0o555, Size: int64(len(program))}))
	_, err = files.Write(program)
	c.must(errors.Join(err, files.Close()))
	added, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layer.Bytes())), nil })
	c.must(err)
	image, err := mutate.AppendLayers(base, added)
	c.must(err)
	archive := filepath.Join(c.dir, "extension.tar")
	c.must(tarball.WriteToFile(archive, name.MustParseReference("example.com/extension:1"), image))
	c.slipway("image", "load", "dev", archive)
	authority, err := pki.NewAuthority("extension", time.Now())
	c.must(err)
	pair, err := authority.Issue(pki.Subject{CommonName: "extension", Hosts: []string{"extension.default.svc"}}, time.Now())
	c.must(err)
	frontProxy := c.kubectl("get", "configmap", "-n", "kube-system", "extension-apiserver-authentication", "-o", "jsonpath={.data.requestheader-client-ca-file}")
	c.create(fmt.Sprintf(extension, pair.Bundle(), frontProxy, base64.StdEncoding.EncodeToString([]byte(authority.Cert))))
}

func (c *ownCluster) callExtension() {
	c.t.Helper()
	await.NilWithin(c.t, patience, func() error {
		_, err := c.try("", c.kubectlPath(), "create", "quota", "asked", "--dry-run=server")
		if err == nil || !strings.Contains(err.Error(), "the pod has seen asked") {
			return fmt.Errorf("the webhook has not answered: %w", err)
		}
		return nil
	})
	c.awaitOutput("front-proxy-client vouches for slipway-admin", "get", "--raw", "/apis/test.example.com/v1/callers")
}
