package convert

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/internal/text/yamltree"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const k0sConfig = "spec.k0s.config."

var k0sKeys = newKeyTable(map[string]string{
	"": `apiVersion kind metadata.name spec.k0s.version
		spec.hosts. role hostname privateAddress installFlags noTaints reset
		spec.hosts.ssh. address user port keyPath hostKey bastion.address bastion.user bastion.port bastion.keyPath bastion.hostKey
		spec.hosts.openSSH. address user port keyPath
		spec.k0s.config. apiVersion kind metadata.name
		spec.k0s.config.spec. api.externalAddress api.sans api.extraArgs controllerManager.extraArgs scheduler.extraArgs storage.etcd.extraArgs
		network.podCIDR network.serviceCIDR network.clusterDomain network.provider images.repository`,
	"no hook is run; give the Machine bootstrap data instead": "spec.hosts.hooks",
	"no file is uploaded; put its content in spec.files":      "spec.hosts.files",
	"the API servers listen at port 6443":                     k0sConfig + "spec.api.port",
	"set internalAddress on the Host":                         "spec.hosts.privateInterface",
	"your SSH client's configuration is not read":             "spec.hosts.openSSH. configPath options disableMultiplexing",
	"put the charts in spec.addons":                           k0sConfig + "spec.extensions",
	"it belongs to k0s, which the new cluster does not run": `metadata.user spec.options spec.k0s.dynamicConfig spec.k0s.versionChannel
		spec.hosts. uploadBinary k0sBinaryPath k0sInstallPath k0sDownloadURL useExistingK0s dataDir kubeletRootDir os environment
		spec.k0s.config.spec. telemetry konnectivity podSecurityPolicy installConfig workerProfiles featureGates api.address api.k0sApiPort api.onlyBindToAddress
		storage.type storage.kine storage.etcd.peerAddress storage.etcd.externalCluster images.default_pull_policy
		network.calico network.kuberouter network.kubeProxy network.dualStack network.nodeLocalLoadBalancing network.controlPlaneLoadBalancing`,
})

func readK0sctl(c *converter, root *yamltree.Node, others []*yamltree.Node) {
	root.Get("kind").Skip()
	c.name(root.Get("metadata", "name"))
	c.version(root.Get("spec", "k0s", "version"), root.Get("spec", "k0s", "version").Word())
	for _, host := range root.Get("spec", "hosts").Items() {
		readK0sHost(c, host)
	}
	readK0sSettings(c, root.Get("spec", "k0s", "config"))
	for _, other := range others {
		c.notes.add(other, "this further document is not carried over; put a ClusterConfig under spec.k0s.config, and other objects in spec.addons")
	}
	reportRest(c.notes, root.Unread(), k0sKeys)
}

func readK0sLogin(c *converter, from *yamltree.Node) v1.SSHLogin {
	path := from.Get("keyPath").Word()
	for _, usual := range []string{"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa"} {
		if _, err := os.Stat(c.locate(usual)); err == nil {
			path = cmp.Or(path, usual)
		}
	}
	login := c.login(from, key{at: cmp.Or(from.Get("keyPath"), from), path: cmp.Or(path, "~/.ssh/id_rsa")})
	login.HostKey = from.Get("hostKey").Word()
	return login
}

func readK0sHost(c *converter, host *yamltree.Node) {
	if host.Get("reset").Bool() {
		host.Skip()
		c.notes.add(host, "left out, since it is marked for reset")
		return
	}
	login := cmp.Or(host.Get("ssh"), host.Get("openSSH"))
	if login == nil {
		host.Refuse("needs the key ssh or openSSH; Slipway reaches hosts by SSH only")
		return
	}
	if login.Key == "openSSH" {
		c.notes.add(login, "your SSH client's configuration is not read; check the Host's address, user and port")
	}
	spec := v1.HostSpec{SSHLogin: readK0sLogin(c, login)}
	if bastion := login.Get("bastion"); !bastion.Blank() {
		spec.Bastion = new(readK0sLogin(c, bastion))
	}
	role, untainted, machine := host.Get("role").Word(), host.Get("noTaints").Bool(), v1.MachineSpec{}
	for items := host.Get("installFlags").Items(); len(items) > 0; items = items[1:] {
		item := items[0]
		flag, value, _ := strings.Cut(item.Word(), "=")
		if len(items) > 1 && !strings.HasPrefix(items[1].Word(), "-") {
			value, items = items[1].Word(), items[1:]
		}
		if name, first, spaced := strings.Cut(flag, " "); spaced {
			flag, value = name, strings.TrimSuffix(first+"="+value, "=")
		}
		switch value = strings.Trim(value, `"' `); {
		case flag == "--single" && value != "false":
			role = "single"
		case flag == "--enable-worker" && value != "false":
			role = "controller+worker"
		case flag == "--no-taints":
			untainted = value != "false"
		case flag == "--labels":
			for _, pair := range ranges(value) {
				key, value, _ := strings.Cut(pair, "=")
				machine.Labels = labels.Merge(machine.Labels, labels.Set{key: value})
			}
		case flag == "--taints":
			for _, text := range ranges(value) {
				pair, effect, _ := strings.Cut(text, ":")
				key, value, _ := strings.Cut(pair, "=")
				machine.Taints = append(machine.Taints, taint(item, key, value, effect))
			}
		default:
			c.notes.add(item, fmt.Sprintf("not carried over: %.60s belongs to k0s; flags for Kubernetes go in spec.components", flag))
		}
	}
	all := []v1.Role{v1.RoleEtcd, v1.RoleControlPlane, v1.RoleWorker}
	if machine.Roles = map[string][]v1.Role{"controller": all[:2], "worker": all[2:], "controller+worker": all, "single": all}[role]; machine.Roles == nil {
		host.Refuse("role must be controller, worker, controller+worker or single")
	}
	if role == "controller+worker" && !untainted {
		c.notes.add(host.Get("role"), "ordinary pods will run here, which k0s prevents by a taint; take the role worker from the Machine to keep them off")
	}
	c.addHost(host, host.Get("hostname"), host.Get("privateAddress"), spec, machine)
}

// readK0sSettings keeps the networks that k0s has by default.
func readK0sSettings(c *converter, config *yamltree.Node) {
	for _, header := range []*yamltree.Node{config.Get("apiVersion"), config.Get("kind"), config.Get("metadata")} {
		header.Skip()
	}
	from, spec := config.Get("spec"), &c.cluster.Spec
	if host := from.Get("api", "externalAddress").Word(); host != "" {
		spec.Endpoint = &v1.Endpoint{Host: host, Port: from.Get("api", "port").Int(65535)}
	}
	usual(from.Get("api", "port"), "6443")
	usual(from.Get("storage", "type"), "etcd")
	c.addNames(from.Get("api", "sans"))
	readArgs(c.notes, from.Get("api", "extraArgs"), "apiServer", &spec.Components.APIServer)
	readArgs(c.notes, from.Get("controllerManager", "extraArgs"), "controllerManager", &spec.Components.ControllerManager)
	readArgs(c.notes, from.Get("scheduler", "extraArgs"), "scheduler", &spec.Components.Scheduler)
	readArgs(c.notes, from.Get("storage", "etcd", "extraArgs"), "etcd", &spec.Components.Etcd)
	network := from.Get("network")
	spec.Network.PodCIDRs = ranges(cmp.Or(network.Get("podCIDR").Word(), "10.244.0.0/16"))
	spec.Network.ServiceCIDRs = ranges(cmp.Or(network.Get("serviceCIDR").Word(), "10.96.0.0/12"))
	spec.Network.Domain = network.Get("clusterDomain").Word()
	c.plugin(network.Get("provider"), "custom")
	if host, plain := withoutScheme(from.Get("images", "repository").Word()); host != "" {
		spec.Registries = []v1.Registry{{Host: host, PlainHTTP: plain}}
	}
}
