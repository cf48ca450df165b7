package e2e

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/node/balancer"
	"slipway.dev/slipway/internal/server/leader"
	"slipway.dev/slipway/internal/sys/loopback"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
	"slipway.dev/slipway/test/support/sshhosts"
)

const (
	chartNamespace = "slipway-system"
	gatewayPort    = "30443"
)

// nodeProcess matches the lines of listProcesses that are of a node's own processes. The leader's pod and the shims are not among them.
var nodeProcess = regexp.MustCompile(`(?m)^\d+ \d+ (/var/lib/slipway/bin/(kube|containerd( |$))|.* etcd --|.* agent run$).*`)

func nodeProcesses(h sshhosts.Host) string {
	return strings.Join(nodeProcess.FindAllString(h.Run(listProcesses), -1), "\n")
}

// installation is the chart in the cluster dev, which the embedded management plane has created on the host hq.
type installation struct {
	*site
	hq    sshhosts.Host
	chart string
}

// inside points a command at the installation, and outside points it at the embedded management plane.
func (i installation) inside(args ...string) []string {
	return append(args, "--kubeconfig", i.kubeconfigPath())
}

func (i installation) outside(args ...string) []string {
	return append(args, "--kubeconfig", i.plane.Home.Kubeconfig())
}

func (i installation) helm(verb string, args ...string) {
	i.t.Helper()
	if verb != "uninstall" {
		args = append(args, i.chart, "--values", filepath.Join(i.dir, "values.yaml"))
	}
	_, err := i.try("", "helm", append([]string{verb, "slipway", "--namespace", chartNamespace, "--wait", "--timeout", patience.String()}, args...)...)
	i.must(err)
}

func (i installation) pods() []string {
	return strings.Fields(i.kubectl("-n", chartNamespace, "get", "pods", "-o", "jsonpath={.items[*].status.podIP}"))
}

// awaitManaged waits until a leader has reconciled every Cluster, and the named one is Ready.
func (i installation) awaitManaged(name string) {
	i.t.Helper()
	await.NilWithin(i.t, patience, func() error {
		address, err := leader.Address(i.t.Context(), i.kube(), metav1.NamespaceSystem)
		if err == nil && address == "" {
			err = errors.New("no replica leads")
		} else if err == nil {
			_, err = i.hq.TryAs("root", "curl -fsS -m 5 http://"+address+":9440/caughtup")
		}
		return err
	})
	i.awaitOutput("Ready", "get", "cluster", name, "-o", "jsonpath={.status.phase}")
}

// watchProcesses returns a function that checks that no node process has restarted on the hosts.
func (i installation) watchProcesses(hosts ...sshhosts.Host) (verify func()) {
	var before []string
	for _, h := range hosts {
		if before = append(before, nodeProcesses(h)); strings.Count(before[len(before)-1], "\n") < 3 {
			i.t.Fatalf("%s runs only %s", h.ID(), before[len(before)-1])
		}
	}
	return func() {
		i.t.Helper()
		for n, h := range hosts {
			if now := nodeProcesses(h); now != before[n] {
				i.t.Fatalf("%s had the processes\n%s\nand has\n%s", h.ID(), before[n], now)
			}
		}
	}
}

// awaitEpoch returns once a host has applied a node config with a later epoch than the given one.
func (i installation) awaitEpoch(h sshhosts.Host, after string) (epoch string) {
	i.t.Helper()
	await.NilWithin(i.t, patience, func() error {
		if epoch = h.Run(`grep -oE '"epoch": ?[0-9]+' /var/lib/slipway/plan.json | tr -dc 0-9`); epoch <= after {
			return fmt.Errorf("%s has the epoch %s", h.ID(), epoch)
		}
		return nil
	})
	return epoch
}

func hostOf(name string, h sshhosts.Host, more string) string {
	const host = "{apiVersion: slipway.dev/v1, kind: Host, metadata: {name: %s}, spec: {address: %s, hostKey: %s, credentialSecret: key, %s}}"
	return fmt.Sprintf(host, name, h.Address, h.HostKey(), more)
}

func TestTheChartBuildsTakesOverAndGivesBackClustersWithoutTouchingThem(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	prereq.Program(t, "helm")
	prereq.Program(t, "curl")
	checkout, err := filepath.Abs(repository)
	s.must(err)
	releases := filepath.Join(s.dir, "releases")
	s.slipway("release", "export", releases)
	servers := sshhosts.New(t)
	hq := servers.AddSharing("hq", "a", map[string]string{"/srv/releases": releases})
	// A pod in a user namespace cannot mount again what was mounted from outside it.
	hq.Run("cp -r /srv/releases /var/releases")
	second, edge, spare := servers.Add("second", "a"), servers.Add("edge", "a"), servers.Add("spare", "a")
	i := installation{s, hq, filepath.Join(checkout, "charts", "slipway")}
	t.Cleanup(func() {
		if t.Failed() {
			clusters, _ := s.try("", s.kubectlPath(), "get", "clusters,machines", "-A", "-o", "wide")
			logs, _ := s.try("", s.kubectlPath(), "-n", chartNamespace, "logs", "-l", "app.kubernetes.io/name=slipway", "--prefix", "--tail=40")
			pods, _ := s.try("", s.kubectlPath(), "-n", chartNamespace, "get", "pods,events")
			t.Logf("%s\n%s\n%s", clusters, logs, pods)
		}
	})

	// The embedded plane reaches the hosts through hq, and edge reaches it through a port of its own loopback.
	var port int
	s.must(loopback.Ports(&port))
	gateway, way := fmt.Sprint("127.0.0.1:", port), &balancer.Balancer{}
	way.Set([]string{gateway}, nil)
	life, end := context.WithCancel(context.Background())
	t.Cleanup(end)
	go way.Serve(life, s.listenIn(edge.Host, gateway))
	bastion := fmt.Sprintf(`{"address": "127.0.0.1", "port": %d, "hostKey": %q}`, hq.Expose("22"), hq.HostKey())
	s.env = []string{"SLIPWAY_SSH_PASSPHRASE=" + sshhosts.Passphrase, "SLIPWAY_JOIN_LISTEN=" + gateway, "HELM_CACHE_HOME=" + s.dir, "HELM_CONFIG_HOME=" + s.dir,
		"DIST=" + s.dir, "ARCHES=" + runtime.GOARCH, "VERSION=in-the-image"}
	// It has no route to the hosts' own addresses, and must not try this machine's.
	s.env = append(s.env, "SLIPWAY_DIAL_DENY=0.0.0.0/0", "SLIPWAY_DIAL_ALLOW=127.0.0.1")
	key := s.write("id", servers.PrivateKey)
	const allRoles = "roles: [etcd, controlplane, worker]"

	s.step("create the management cluster", func() {
		built := make(chan error, 1)
		go func() { _, err := s.try("", filepath.Join(checkout, "scripts", "image")); built <- err }()
		s.slipway("up", "--no-cluster")
		s.slipway("host", "key", "key", key)
		s.up("controlPlane: {"+allRoles+", machine: {driver: ssh, config: {host: hq}}}", hostOf("hq", hq, "bastion: "+bastion))
		s.reach(hq.Expose("6443"))
		s.must(<-built)
		s.slipway("image", "load", "dev", "slipway-image.tar")
		edge.As("root", s.slipway("join-command", "dev", "--address", gateway))
		s.awaitOutput("2/2", i.outside("get", "cluster", "dev")...)
	})

	s.step("install the chart", func() {
		s.write("values.yaml", fmt.Sprintf(`{releases: {volume: {hostPath: {path: /var/releases}}}, nodeSelector: {kubernetes.io/hostname: %s}, leaseSeconds: 60,
			join: {address: "%s:%s", service: {type: NodePort, nodePort: %[3]s}}}`, s.machines("dev-control")[0].Name, hq.Address, gatewayPort))
		i.helm("install", "--create-namespace")
		for _, pod := range i.pods() {
			// The leader's gateway answers at both, and both serve the API.
			await.Nil(t, func() error {
				const probe = "curl -fsSk https://%s:9444/join | grep -q %s; curl -sk -o /dev/null -w '%%{http_code}' https://%[1]s:9443/v1/clusters | grep 401"
				_, err := hq.TryAs("root", fmt.Sprintf(probe, pod, gatewayPort))
				return err
			})
		}
		s.create("{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: mine}, spec: {controlPlane: {machine: {driver: sandbox}}}}")
		s.awaitOutput(`driver "sandbox" is switched off`, "get", "cluster", "mine", "-o", "jsonpath={.status.message}")
		s.kubectl("delete", "cluster", "mine")
	})

	s.step("build a second cluster, and delete the leader midway", func() {
		s.slipway(i.inside("host", "key", "key", key)...)
		twoSpec := "{controlPlane: {" + allRoles + ", machine: {driver: ssh, config: {host: second}}}}"
		s.create(hostOf("second", second, "") + "\n---\n{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: two}, spec: " + twoSpec + "}")
		await.NilWithin(t, patience, func() error { _, err := second.TryAs("root", "test -e /var/lib/slipway/agent"); return err })
		address, err := leader.Address(t.Context(), s.kube(), metav1.NamespaceSystem)
		s.must(err)
		s.kubectl("-n", chartNamespace, "delete", "pod", "--field-selector", "status.podIP="+address, "--wait=false")
		if phase := s.kubectl("get", "cluster", "two", "-o", "jsonpath={.status.phase}"); phase == string(v1.ClusterReady) {
			t.Fatal("the leader was deleted too late")
		}
		i.awaitManaged("two")
		if now, _ := leader.Address(t.Context(), s.kube(), metav1.NamespaceSystem); now == address {
			t.Fatal("the leader has not changed")
		}
		warnings := s.kubectl("get", "events", "--field-selector", "involvedObject.name=two,type=Warning", "-o", "custom-columns=:message", "--no-headers")
		if got := s.kubectl("get", "machines", "-o", "name") + warnings; strings.Count(got, "\n") != 1 {
			t.Fatalf("want one Machine and no warning: %s", got)
		}
	})
	untouched := i.watchProcesses(hq, second, edge)

	toInside := []string{"move", "dev", "--to-kubeconfig", s.kubeconfigPath(), "--yes"}
	s.step("refuse a move that the target may not dial", func() {
		s.kubectl(i.outside("patch", "host", "hq", "--type=merge", "-p", `{"spec": {"bastion": null}}`)...)
		s.refused([]string{"stays where it was", hq.Address + " is in management-nodes"}, append(toInside, "--reach-timeout=0")...)
		if got := s.kubectl("get", "clusters,hosts", "-o", "name"); strings.Count(got, "\n") != 2 {
			t.Fatalf("the target is left with %s", got)
		}
	})

	s.step("upgrade", func() {
		const removeZone = `[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/zone"}]`
		s.kubectl("patch", "crd", "hosts.slipway.dev", "--field-manager=helm", "--type=json", "-p", removeZone)
		i.helm("upgrade", "--set", "dialPolicy.allow={management-nodes}", "--force-conflicts")
		s.awaitOutput("failure domain", "get", "crd", "hosts.slipway.dev", "-o", "yaml")
		i.awaitManaged("two")
		untouched()
	})

	var epoch string
	s.step("move the management cluster into itself", func() {
		s.slipway(append(toInside, "--reach-timeout=3m")...)
		epoch = i.awaitEpoch(hq, "1")
		i.awaitEpoch(edge, "1")
		i.awaitManaged("dev")
		edge.Run("grep -q " + gatewayPort + " /var/lib/slipway/join.json; ! grep " + gateway + " /var/lib/slipway/join.json")
		if left := s.kubectl(i.outside("get", "slipway", "-o", "name")...); strings.Contains(left, "dev") || strings.Contains(left, "hq") {
			t.Fatalf("the source is left with %s", left)
		}
		untouched()
	})

	s.step("uninstall and reinstall", func() {
		i.helm("uninstall")
		i.helm("install", "--set", "dialPolicy.allow={management-nodes}")
		i.awaitManaged("two")
		i.awaitManaged("dev")
		untouched()
	})

	s.step("grow it with the agent that it is locked to, which only its nodes have", func() {
		s.create(hostOf("spare", spare, ""))
		s.kubectl("patch", "cluster", "dev", "--type=merge", "-p", `{"spec": {"pools": [{"name": "w", "replicas": 1, "machine": {"driver": "ssh"}}]}}`)
		s.awaitOutput("3/3", "get", "cluster", "dev")
		if which := "readlink /var/lib/slipway/agent"; spare.Run(which) != hq.Run(which) || second.Run(which) == hq.Run(which) {
			t.Fatal("the new node does not run its cluster's agent")
		}
		untouched()
		// The host reports to the new gateway that it is clean.
		s.slipway(i.inside("delete", "machine", "dev-edge", "--yes", "--timeout", patience.String())...)
		i.awaitManaged("dev")
	})
	untouched = i.watchProcesses(hq, second, spare)

	s.step("restore a backup into an empty management plane", func() {
		passphrase := []string{"backup.age", "--passphrase-file", s.write("passphrase", "a long passphrase\n")}
		s.kubectl("patch", "setting", "delete-stray-instances", "--type=merge", "-p", `{"spec": {"value": "true"}}`)
		s.slipway(i.inside(append([]string{"backup", "create"}, passphrase...)...)...)
		i.helm("uninstall")
		s.slipway("down", "--purge", "--yes")
		s.slipway("up", "--no-cluster")
		restore := append([]string{"backup", "restore", "--yes"}, passphrase...)
		s.refused([]string{"default/dev: it stays paused", "default/two: it stays paused"}, append(restore, "--reach-timeout=0")...)
		for _, name := range []string{"hq", "second", "spare"} {
			s.kubectl(i.outside("patch", "host", name, "--type=merge", "-p", `{"spec": {"bastion": `+bastion+`}}`)...)
		}
		s.slipway(restore...)
		for _, h := range []sshhosts.Host{hq, second, spare} {
			i.awaitEpoch(h, epoch)
		}
		s.slipway("up", "--timeout", patience.String())
		s.awaitOutput("true", i.outside("get", "setting", "delete-stray-instances", "-o", "jsonpath={.status.value}")...)
		untouched()
	})
}
