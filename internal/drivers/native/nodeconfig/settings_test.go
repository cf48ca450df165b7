package nodeconfig

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

func processOf(built Config, name string) agentapi.Process {
	return built.Processes[slices.IndexFunc(built.Processes, func(p agentapi.Process) bool { return p.Name == name })]
}

func contentOf(built Config, path string) string {
	return string(built.Files[slices.IndexFunc(built.Files, func(f agentapi.File) bool { return f.Path == path })].Content)
}

func TestAPoolOverridesTheClustersFlagsAndVariables(t *testing.T) {
	cluster, node := sample()
	node.Group, cluster.Generation = "w", 1
	cluster.Config.Components.Kubelet = v1.Component{
		Args:         map[string]string{"a": "1", "b": "1", "c": "1"},
		RepeatedArgs: []v1.RepeatedArg{{Name: "d", Values: []string{"1", "2"}}}, RemoveArgs: []string{"node-ip"},
		Env: []v1.EnvVar{{Name: "A", Value: "1"}, {Name: "B", Value: "1"}},
	}
	cluster.Config.Groups = map[string]drivers.NodeConfig{"w": {Components: v1.NodeComponents{Kubelet: v1.Component{
		Args: map[string]string{"d": "3"}, RepeatedArgs: []v1.RepeatedArg{{Name: "a", Values: []string{"z", "y"}}},
		RemoveArgs: []string{"b"}, Env: []v1.EnvVar{{Name: "A", Value: "2 $x"}},
	}}}}
	const own = "--config=/etc/kubernetes/kubelet.yaml"
	for group, want := range map[string]string{
		"w":     "--a=z --a=y --c=1 " + own + " --d=3 --hostname-override=node --kubeconfig=/etc/kubernetes/kubelet.conf SLIPWAY_GENERATION=1 B=1 A=2 $x",
		"other": "--a=1 --b=1 --c=1 " + own + " --d=1 --d=2 --hostname-override=node --kubeconfig=/etc/kubernetes/kubelet.conf SLIPWAY_GENERATION=1 A=1 B=1",
	} {
		node.Group = group
		kubelet := processOf(Build(cluster, node), Kubelet)
		if got := strings.Join(slices.Concat(kubelet.Command[1:], kubelet.Env), " "); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", group, got, want)
		}
	}
}

func TestAFileRestartsOnlyWhatUsesIt(t *testing.T) {
	cluster, node := sample()
	node.Roles = []v1.Role{v1.RoleEtcd, v1.RoleControlPlane}
	c := &cluster.Config.Components
	c.APIServer = v1.Component{Args: map[string]string{
		"admission-control-config-file": "/etc/a/admission.yaml",
		"tls-sni-cert-key":              "/etc/a/sni.crt,/etc/a/sni.key:example.com",
	}}
	c.Scheduler.Env = []v1.EnvVar{{Name: "SSL_CERT_DIR", Value: "/etc/ssl:/etc/certs/"}}
	c.Kubelet.ConfigPatch, c.Containerd.ConfigPatch = "resolvConf: /etc/a/resolv", `imports = ["/etc/containerd/conf.d/*.toml"]`
	want := map[string]string{
		"/etc/a/admission.yaml": APIServer, "/etc/a/webhook.conf": APIServer, "/etc/a/sni.key": APIServer,
		"/etc/certs/ca.pem": Scheduler, "/etc/a/resolv": Kubelet,
		"/etc/containerd/conf.d/x.toml": Containerd, "/etc/said": Etcd,
		"/etc/a/resolv.conf": "", "/etc/containerd/conf.d/x.txt": "", "/etc/certs/deeper/x": "",
	}
	build := func(changed string) map[string]string {
		cluster.Config.Files = nil
		for path := range want {
			file := drivers.File{Path: path, Content: []byte(map[string]string{"/etc/a/admission.yaml": `kubeConfigFile: "/etc/a/webhook.conf"`}[path])}
			if path == "/etc/said" {
				file.UsedBy = []v1.ComponentName{v1.ComponentEtcd}
			}
			if path == changed {
				file.Content = append(file.Content, '\n')
			}
			cluster.Config.Files = append(cluster.Config.Files, file)
		}
		return Build(cluster, node).Definitions()
	}
	before := build("")
	for path, process := range want {
		after := build(path)
		maps.DeleteFunc(after, func(name, digest string) bool { return before[name] == digest })
		if after[FilesDefinition] == "" {
			t.Errorf("%s would go to all nodes at once", path)
		}
		if delete(after, FilesDefinition); strings.Join(slices.Collect(maps.Keys(after)), " ") != process {
			t.Errorf("%s restarts %v, want %q", path, after, process)
		}
	}
}

func TestPatchesAreMergedInOrderAndHoweverTheyAreSaved(t *testing.T) {
	cluster, node := sample()
	node.Group = "w"
	cluster.Config.Components.Kubelet.ConfigPatch = "\ufeff---\r\nmaxPods: 50\r\nkubeReserved: null\r\nevictionHard: {memory.available: 1Gi}\r\n"
	cluster.Config.Components.Containerd.ConfigPatch = "\ufeffoom_score = -5\r\n"
	cluster.Config.Groups = map[string]drivers.NodeConfig{"w": {Components: v1.NodeComponents{
		Kubelet:    v1.Component{ConfigPatch: "maxPods: 60\nmaxOpenFiles: 2000000"},
		Containerd: v1.Component{ConfigPatch: "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc.options]\nBinaryName = 'crun'"},
	}}}
	built := Build(cluster, node)
	kubelet, containerd := contentOf(built, "/etc/kubernetes/kubelet.yaml"), contentOf(built, "/etc/containerd/config.toml")
	for _, want := range []string{
		"maxPods: 60\n", "maxOpenFiles: 2000000\n", "memory.available: 1Gi", "nodefs.available: 10%",
		"version = 2", "oom_score = -5\n", "BinaryName = 'crun'", "SystemdCgroup = true", "sandbox_image", `password = "a\"b\n[c]"`,
	} {
		if !strings.Contains(kubelet+containerd, want) || strings.Contains(kubelet, "kubeReserved") || built.Refusal() != nil {
			t.Fatalf("want %q (%v):\n%s\n%s", want, built.Refusal(), kubelet, containerd)
		}
	}
	cluster.Config.Components.Containerd.ConfigPatch = "[plugins.'io.containerd.cri.v1.images']\nsnapshotter = 'native'"
	if Build(cluster, node).Refusal() == nil {
		t.Error("patches in two layouts were merged")
	}
	if node.Group = ""; Build(cluster, node).Refusal() != nil {
		t.Error("containerd 2 was refused its own layout")
	}
	node.Pins = map[string]release.Pinned{Containerd: release.Pin{Program: Containerd, Version: "v1.7.28"}.Placeholder()}
	if Build(cluster, node).Refusal() == nil {
		t.Error("containerd 1 was given a layout that it ignores")
	}
}
