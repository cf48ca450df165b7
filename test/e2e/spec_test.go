package e2e

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
)

// listenIn listens on a host's own loopback.
func (s *site) listenIn(host sandbox.Host, address string) net.Listener {
	s.t.Helper()
	state, err := host.State()
	s.must(err)
	open := func(path string) int {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		s.must(err)
		return fd
	}
	runtime.LockOSThread()
	own, theirs := open("/proc/thread-self/ns/net"), open(fmt.Sprintf("/proc/%d/ns/net", state.Init.PID))
	s.must(unix.Setns(theirs, unix.CLONE_NEWNET))
	listener, err := net.Listen("tcp", address)
	s.must(unix.Setns(own, unix.CLONE_NEWNET))
	runtime.UnlockOSThread()
	_, _ = unix.Close(own), unix.Close(theirs)
	s.must(err)
	return listener
}

func podOf(name, image, more string) string {
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {%s terminationGracePeriodSeconds: 0, " +
		"containers: [{name: c, image: %q, command: [sh, -c, 'echo running; exec sleep 86400']}]}}"
	return fmt.Sprintf(pod, name, more, image)
}

func registrySecret(password string) string {
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: login}, type: slipway.dev/registry, stringData: {username: robot, password: %q}}"
	return fmt.Sprintf(secret, password)
}

func TestZonesArgsAddonsRegistriesAndImages(t *testing.T) {
	s := newSite(t)
	const password = `p"a\ss wörd$(x)`
	const base = `controlPlane: {machine: {driver: sandbox}, roles: [etcd, controlplane, worker]}
pools: [{name: far, machine: {driver: sandbox, config: {zone: c}, bootstrap: {secret: first}}, labels: {tier: far}, taints: [{key: far, effect: NoSchedule}]}]
network: {podCIDRs: [10.200.0.0/16], serviceCIDRs: [10.201.0.0/24], domain: test.internal}
registries: [{host: "127.0.0.1:5000", plainHTTP: true, credentialSecret: login}]
`
	login := registrySecret(password)
	login += "\n---\n" + bootstrapSecret("first", "cloud-config", "runcmd: ['test ! -e /etc/kubernetes; echo once >>/etc/ran']")
	addon := func(objects ...string) string {
		return fmt.Sprintf("addons: [{name: things, manifest: %q}]\n", strings.Join(objects, "\n---\n"))
	}
	const (
		widget    = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, namespace: things}}"
		namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: things}}"
		crd       = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, " +
			"spec: {group: example.com, scope: Namespaced, " +
			"names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}"
	)
	s.up(base+addon(widget, namespace, crd), login)
	// The two nodes share no layer-2 network.
	s.slipway("check", "dev")
	s.kubectl("get", "widget", "w", "-n", "things")
	s.awaitOutput("127.0.0.1:5000/slipway/dns:", "get", "deployment", "coredns", "-n", "kube-system", "-o", "wide")
	const taintAndZone = `jsonpath={.items[0].spec.taints[0].key} {.items[0].metadata.labels.topology\.kubernetes\.io/zone}`
	s.awaitOutput("far c", "get", "nodes", "-l", "tier=far", "-o", taintAndZone)

	image, err := tarball.ImageFromPath(s.cache.Blobs().Path(s.release.Images[release.ImageCheck].SHA256), nil)
	s.must(err)
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	serve := func(listener net.Listener, handler http.HandlerFunc) {
		server := &http.Server{Handler: handler}
		t.Cleanup(func() { _ = server.Close() })
		go func() { _ = server.Serve(listener) }()
	}
	push, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	serve(push, store.ServeHTTP)
	tag, err := name.NewTag(push.Addr().String() + "/private/app:1")
	s.must(err)
	s.must(remote.Write(tag, image))
	serve(s.listenIn(s.host(s.machines("dev-control")[0]), "127.0.0.1:5000"), func(w http.ResponseWriter, r *http.Request) {
		if user, given, _ := r.BasicAuth(); user != "robot" || given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	})
	s.create(podOf("pulled", "127.0.0.1:5000/private/app:1", ""))
	s.awaitOutput("running", "logs", "pulled")

	archive := filepath.Join(s.dir, "my app.tar")
	s.must(tarball.WriteToFile(archive, name.MustParseReference("example.com/loaded:1"), image))
	s.slipway("image", "load", "dev", archive)
	s.create(podOf("loaded", "example.com/loaded:1", "nodeSelector: {tier: far}, tolerations: [{operator: Exists}],"))
	s.awaitOutput("running", "logs", "loaded")

	badSpec := base + "components: {kubelet: {args: {no-such-flag: 1}}}"
	bad := "apiVersion: slipway.dev/v1\nkind: Cluster\nmetadata: {name: dev}\nspec:\n  " + strings.ReplaceAll(badSpec, "\n", "\n  ")
	if _, err := s.try(bad, s.program, "apply", "--yes", "-f", "-", "--wait"); err == nil || !strings.Contains(err.Error(), "unknown flag: --no-such-flag") {
		t.Errorf("a bad flag gave %v", err)
	}
	s.up(base+addon(namespace, crd)+"components: {kubelet: {args: {max-pods: 77}}}", login)
	s.awaitOutput("77 77", "get", "nodes", "-o", "jsonpath={.items[*].status.capacity.pods}")
	await.Nil(t, func() error {
		if got := s.kubectl("get", "widgets", "-A", "-o", "name"); got != "" {
			return fmt.Errorf("not pruned: %s", got)
		}
		return nil
	})

	if got := s.on(s.machines("dev-far")[0], "cat /etc/ran"); got != "once\n" {
		t.Errorf("the bootstrap data left %q", got)
	}
	logs, _ := filepath.Glob(filepath.Join(s.plane.LogDir(), "*"))
	nodeLogs, _ := filepath.Glob(filepath.Join(s.plane.Home.Sandbox(), "*/hosts/*/root/var/log/slipway/*"))
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range append(append(logs, nodeLogs...), commands...) {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), "ss wörd") || strings.Contains(string(text), "PRIVATE KEY") {
			t.Errorf("%s holds a secret", path)
		}
	}
}

func TestYourOwnNetworkPluginAndDedicatedEtcd(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	const cluster = `{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: dev}, spec: {network: {plugin: none},
  etcd: {machine: {driver: sandbox}}, controlPlane: {roles: [controlplane, worker], machine: {driver: sandbox}}}}`
	_, err := s.try(cluster, s.program, "up", "--yes", "-f", "-", "--wait=false")
	s.must(err)
	const readyMessage = `jsonpath={.status.conditions[?(@.type=="Ready")].message}`
	s.awaitOutput("install a network plugin", "--kubeconfig", s.plane.Home.Kubeconfig(), "get", "cluster", "dev", "-o", readyMessage)
	s.connect()
	for _, m := range s.machines("") {
		s.awaitOutput("/24", "get", "node", m.Name, "-o", "jsonpath={.spec.podCIDR}")
		podCIDR := s.kubectl("get", "node", m.Name, "-o", "jsonpath={.spec.podCIDR}")
		s.on(m, fmt.Sprintf(`test ! -e /sys/class/net/slipway-vx; mkdir -p /etc/cni/net.d
echo '{"cniVersion": "1.0.0", "name": "mine", "type": "bridge", "isDefaultGateway": true,
"hairpinMode": true, "ipMasq": false, "ipam": {"type": "host-local", "subnet": "%s"}}' >/etc/cni/net.d/mine.conf`, podCIDR))
	}
	s.slipway("up", "--timeout", patience.String())
	s.slipway("check", "dev")
}
