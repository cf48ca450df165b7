package nodeconfig

import (
	"fmt"
	"strings"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/pkg/drivers"
)

const registryDir = "/etc/containerd/certs.d"

// The configuration of containerd 1 and 2. The arguments of both are the pause image, whether the host
// is in a container, whether systemd manages its cgroups, and the directory of the registry configuration.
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
		name := release.ImageName(config.ImagePrefix, release.ImageDNS, other.Version)
		b.Images = append(b.Images, agentapi.Image{Name: name, SHA256: other.Images[release.ImageDNS].SHA256})
	}
	// `slipway check` knows a node's version and not the cluster's registry, so its image also gets a name without one.
	if config.ImagePrefix != "" {
		name := release.ImageName("", release.ImageCheck, config.Version)
		b.Images = append(b.Images, agentapi.Image{Name: name, SHA256: b.node.Release.Images[release.ImageCheck].SHA256})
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
		server := b.registry(registry)
		if registry.Password != "" {
			text += fmt.Sprintf("[plugins.%s.registry.configs.%s.auth]\n", quote(plugin), quote(server))
			text += fmt.Sprintf("  username = %s\n  password = %s\n", quote(registry.Username), quote(registry.Password))
		}
	}
	b.process(agentapi.Process{
		Name: Containerd, Command: []string{b.program(agentapi.BinDir, Containerd)},
		Probe: &agentapi.Probe{URL: "unix://" + agentapi.ContainerdSocket},
	}, map[string]string{"config": b.file("/etc/containerd/config.toml", 0o600, b.patchContainerd(text))}, config.Components.Containerd)
}

// registry adds a registry's hosts.toml, and returns the host that containerd pulls from.
func (b *builder) registry(registry drivers.ImageRegistry) (server string) {
	name, _, _ := strings.Cut(registry.Host, "/")
	server = name
	if name == "docker.io" {
		server = "registry-1.docker.io"
	}
	scheme := "https://"
	if registry.PlainHTTP {
		scheme = "http://"
	}
	trust := ""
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
