// Package nodeconfig works out what runs on one node of a native cluster. It is
// pure: the same input gives the same plan, and golden tests freeze each revision.
package nodeconfig

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Revision is what new clusters are pinned to. A change to any plan needs a
// new one, so that a newer Slipway touches no node of an older cluster.
const Revision = "1"

// The names of a node's processes.
const (
	Etcd              = agentapi.EtcdProcess
	APIServer         = agentapi.APIServerProcess
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Containerd        = "containerd"
	Kubelet           = "kubelet"
	KubeProxy         = "kube-proxy"
)

// APIPort is where each API server listens.
const APIPort = "6443"

const (
	configDir = "/etc/kubernetes"
	// apiBalancer is where every node reaches the API, whichever control-plane machines there are.
	apiBalancer = agentapi.LocalAPI
)

// Cluster is what all of a cluster's plans are made from.
type Cluster struct {
	Ref    drivers.Ref
	Epoch  int64
	Config drivers.Configuration
	// EndpointHost goes into the API server's certificate.
	EndpointHost string
	PKI          *PKI
	// APIServers and EtcdServers are the addresses of the machines with those roles.
	APIServers, EtcdServers []string
	// Generation restarts every kubelet and kube-proxy when it changes.
	Generation int
	// Restored is the ID of the last restore.
	Restored string
	// NodeNetworks hold every node, in a cluster with a proxy.
	NodeNetworks []string `json:",omitempty"`
}

// Node is what one plan is made from.
type Node struct {
	ID, Name, ProviderID string
	// Address is the one that other nodes reach it at. OtherNames are its further addresses and DNS names.
	Address    string
	OtherNames []string
	Roles      []v1.Role
	Taints     []v1.Taint
	// Group is the key of its own settings in the configuration, and Pins are by program.
	Group   string
	Pins    map[string]release.Pinned
	Facts   agentapi.Facts
	Release *release.Manifest
	// During an upgrade, ServerRelease is that of the control plane, which may be told to behave as the minor
	// version Emulated. OtherRelease is the one at the upgrade's other end, whose DNS image the node needs too.
	ServerRelease, OtherRelease *release.Manifest
	Emulated                    string
	Snapshots                   *agentapi.Snapshots
	// Agent is the SHA-256 of its agent.
	Agent string
	// IssuedAt stands for its certificates: a new value renews them.
	IssuedAt time.Time
	Lifetime time.Duration
	// EtcdPeers is etcd's --initial-cluster for this member, and Founder is true for the one that starts etcd.
	EtcdPeers string
	Founder   bool
	// Retiring leaves out the API server, so that it takes itself out of the kubernetes Service.
	Retiring bool
	// KubeletRestarts restarts the kubelet when it changes. That disturbs nothing, so it is no part of the Definitions.
	KubeletRestarts int
	// Running holds the Definitions of the last plan that worked on the node.
	Running map[string]string
}

func (n Node) has(role v1.Role) bool { return slices.Contains(n.Roles, role) }

// Config is a node's plan, less the content of its certificates.
type Config struct {
	agentapi.NodeConfig
	certificates map[string]certificate
	// passive defines what goes to one node at a time although no process restarts for it.
	passive map[string]string
	refusal error
}

// Refusal says why the spec cannot be carried out on this node, if it cannot.
func (p Config) Refusal() error { return p.refusal }

type builder struct {
	Config
	cluster Cluster
	node    Node
	// files are the spec's.
	files []drivers.File
	// onlyUrgentLists leaves the other lists in flags as the spec gives them. completedLists is true once one got an entry.
	onlyUrgentLists, completedLists bool
}

func (b *builder) refuse(err error) { b.refusal = cmp.Or(b.refusal, err) }

// Build returns a node's plan.
func Build(cluster Cluster, node Node) Config {
	b := newBuilder(cluster, node)
	plan := b.build()
	if b.completedLists {
		lenient := newBuilder(cluster, node)
		lenient.onlyUrgentLists = true
		plan.spareRunning(lenient.build(), node.Running)
	}
	return plan
}

func newBuilder(cluster Cluster, node Node) *builder {
	cluster.Config.Version = cmp.Or(node.Release.Version, cluster.Config.Version)
	cluster.Config.Components = Components(cluster.Config, node.Group)
	return &builder{cluster: cluster, node: node, files: Files(cluster.Config, node.Group, node.Roles), Config: Config{certificates: map[string]certificate{}, passive: map[string]string{}, NodeConfig: agentapi.NodeConfig{
		FormatVersion: agentapi.FormatVersion, ClusterID: cluster.Ref.ID, MachineID: node.ID, Epoch: cluster.Epoch, Agent: node.Agent, Restored: cluster.Restored,
	}}}
}

func (b *builder) build() Config {
	node := b.node
	b.file(caFile, 0o644, b.cluster.PKI.ClusterAuthorities())
	if node.has(v1.RoleEtcd) {
		b.etcd()
	}
	if node.has(v1.RoleControlPlane) && !node.Retiring {
		b.controlPlane()
	}
	b.runtime()
	b.kubelet()
	b.network()
	b.egress()
	b.underIssuer()
	b.addFiles()
	return b.Config
}

// Definitions maps each process, and the agent, to a digest that changes if and only if it must restart.
// It has one too for the spec's files, and for each pinned program that is no process.
func (p Config) Definitions() map[string]string {
	all := map[string]string{"agent": fmt.Sprintf("%.6x", sha256.Sum256([]byte(p.Agent)))}
	maps.Copy(all, p.passive)
	for _, process := range p.Processes {
		parts := slices.Concat(process.Command, slices.DeleteFunc(slices.Clone(process.Env), countsRestarts))
		for _, program := range p.Programs {
			if program.Path == process.Command[0] {
				parts = append(parts, program.SHA256)
			}
		}
		for _, file := range p.Files {
			if slices.Contains(process.Reads, file.Path) {
				parts = append(parts, file.Identity, string(file.Content))
			}
		}
		all[process.Name] = fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
	}
	return all
}

// Shape is equal for two plans if going from one to the other can disturb nothing.
func (p Config) Shape() string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, p.Definitions())))
}

// file adds a file, once, and returns its path.
func (b *builder) file(path string, mode fs.FileMode, content string) string {
	if !slices.ContainsFunc(b.Files, func(f agentapi.File) bool { return f.Path == path }) {
		b.Files = append(b.Files, agentapi.File{Path: path, Mode: mode, Content: []byte(content)})
	}
	return path
}

// program adds one of the release's programs and returns its path.
func (b *builder) program(dir, name string) string {
	return b.programOf(b.node.Release, dir, name)
}

// process adds a process with Slipway's flags and variables and the spec's, which win. It reads
// every file of the plan that a flag names, beside those that the caller lists.
func (b *builder) process(process agentapi.Process, own map[string]string, component v1.Component) {
	flags := flagValues(own, component)
	b.completeLists(process.Name, own, flags)
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		for _, value := range flags[name] {
			process.Command = append(process.Command, "--"+name+"="+value)
			if slices.ContainsFunc(b.Files, func(f agentapi.File) bool { return f.Path == value }) {
				process.Reads = append(process.Reads, value)
			}
		}
	}
	process.Env, process.Reads = environment(process.Env, component), append(process.Reads, usedFiles(b.files, process.Name, component, b.patches(process.Name))...)
	slices.Sort(process.Reads)
	process.Reads = slices.Compact(process.Reads)
	b.Processes = append(b.Processes, process)
}

const kubeconfig = `apiVersion: v1
kind: Config
current-context: default
contexts: [{name: default, context: {cluster: default, user: default}}]
clusters: [{name: default, cluster: {server: "https://%s", certificate-authority: %s}}]
users: [{name: default, user: {client-certificate: %[3]s, client-key: %[3]s}}]
`

func (b *builder) kubeconfig(name, server, client string) string {
	return b.file(configDir+"/"+name+".conf", 0o600, fmt.Sprintf(kubeconfig, server, caFile, client))
}

// backends puts the node's own address first.
func (b *builder) backends(addresses []string, port string) (backends []string) {
	for _, address := range addresses {
		at := len(backends)
		if address == b.node.Address {
			at = 0
		}
		backends = slices.Insert(backends, at, net.JoinHostPort(address, port))
	}
	return backends
}

// quote makes a string of any text, for YAML and for TOML.
func quote(text string) string {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	// A string always encodes.
	_ = encoder.Encode(text)
	return strings.ReplaceAll(strings.TrimSuffix(quoted.String(), "\n"), "\x7f", `\u007f`)
}
