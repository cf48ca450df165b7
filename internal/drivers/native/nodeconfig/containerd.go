package nodeconfig

import (
	"fmt"
	"strings"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

const registryDir = "/etc/containerd/certs.d"

// Both layouts take the pause image, whether the host is contained, whether
// systemd keeps its cgroups, and the directory of the registries.
const (
	containerd1 = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %s
  restrict_oom_score_adj = %[2]t
  disable_apparmor = %[2]t
  disable_hugetlb_controller = %[2]t
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = %t}
[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = %s
`
	containerd2 = `version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = %s
[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = %[2]t
  disable_apparmor = %[2]t
  disable_hugetlb_controller = %[2]t
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = %t}
[plugins."io.containerd.cri.v1.images".registry]
  config_path = %s
`
)

// Image names one of a cluster's system images.
func Image(config drivers.Configuration, image string) string {
	return release.ImageName(config.ImagePrefix, image, config.Version)
}

func (b *builder) runtime() {
	config := b.cluster.Config
	for _, image := range []string{release.ImagePause, release.ImageDNS, release.ImageCheck} {
		b.Images = append(b.Images, agentapi.Image{Name: Image(config, image), SHA256: b.node.Release.Images[image].SHA256})
	}
	if other := b.node.OtherRelease; other != nil && other.Version != config.Version {
		b.Images = append(b.Images, agentapi.Image{Name: release.ImageName(config.ImagePrefix, release.ImageDNS, other.Version), SHA256: other.Images[release.ImageDNS].SHA256})
	}
	// slipway check knows only the version that a node runs.
	if config.ImagePrefix != "" {
		b.Images = append(b.Images, agentapi.Image{Name: release.ImageName("", release.ImageCheck, config.Version), SHA256: b.node.Release.Images[release.ImageCheck].SHA256})
	}
	b.pinnedDNS()
	for _, helper := range []string{"containerd-shim-runc-v2", "ctr", "runc"} {
		b.program(agentapi.BinDir, helper)
	}
	layout, plugin := containerd2, "io.containerd.cri.v1.images"
	if b.oldContainerdLayout() {
		layout, plugin = containerd1, "io.containerd.grpc.v1.cri"
	}
	text := fmt.Sprintf(layout, quote(Image(config, release.ImagePause)), b.node.Facts.Contained(), b.systemdCgroups(), quote(registryDir))
	for _, registry := range config.Registries {
		if server := b.registry(registry); registry.Password != "" {
			text += fmt.Sprintf("[plugins.%s.registry.configs.%s.auth]\n  username = %s\n  password = %s\n", quote(plugin), quote(server), quote(registry.Username), quote(registry.Password))
		}
	}
	b.process(agentapi.Process{
		Name: Containerd, Command: []string{b.program(agentapi.BinDir, Containerd)},
		Probe: &agentapi.Probe{URL: "unix://" + agentapi.ContainerdSocket},
	}, map[string]string{"config": b.file("/etc/containerd/config.toml", 0o600, b.patchContainerd(text))}, config.Components.Containerd)
}

// registry adds a registry's hosts.toml, and returns the host that containerd asks for it.
func (b *builder) registry(registry drivers.ImageRegistry) (server string) {
	name, _, _ := strings.Cut(registry.Host, "/")
	if server = name; name == "docker.io" {
		server = "registry-1.docker.io"
	}
	scheme, trust := "https://", ""
	if registry.PlainHTTP {
		scheme = "http://"
	}
	if registry.CACert != "" {
		trust = "ca = " + quote(b.file(registryDir+"/"+name+"/ca.crt", 0o644, registry.CACert)) + "\n"
	}
	text := "server = " + quote(scheme+server) + "\n" + trust
	for _, mirror := range registry.Mirrors {
		text += "[host." + quote(mirror) + "]\ncapabilities = [\"pull\", \"resolve\"]\n" + trust
	}
	// containerd 1.6 refuses a file that has no host table.
	if len(registry.Mirrors) == 0 {
		text += "[host]\n"
	}
	b.file(registryDir+"/"+name+"/hosts.toml", 0o644, text)
	return server
}
