package agentapi

import (
	"io/fs"
	"slices"

	"slipway.dev/slipway/internal/text/jsonhash"
)

// FormatVersion is the version of the NodeConfig format. An agent refuses a newer one.
const FormatVersion = 1

// NodeConfig is all that should exist on one node. The agent keeps it so, also
// across reboots and with the management server off, and removes the files,
// programs and processes that an earlier plan had and this one lacks.
type NodeConfig struct {
	FormatVersion int    `json:"formatVersion"`
	ClusterID     string `json:"clusterID"`
	MachineID     string `json:"machineID"`
	Epoch         int64  `json:"epoch"`

	// Agent is the SHA-256 of the agent to run. A different one replaces itself and leaves all processes running.
	Agent string `json:"agent,omitempty"`
	// KernelModules are loaded, and Sysctls set, before any process starts.
	// In a user namespace, those that the kernel refuses are passed over.
	KernelModules []string          `json:"kernelModules,omitempty"`
	Sysctls       map[string]string `json:"sysctls,omitempty"`
	Programs      []Program         `json:"programs,omitempty"`
	Files         []File            `json:"files,omitempty"`
	Processes     []Process         `json:"processes,omitempty"`
	Images        []Image           `json:"images,omitempty"`
	Balancers     []Balancer        `json:"balancers,omitempty"`
	PodNetwork    *PodNetwork       `json:"podNetwork,omitempty"`
	Etcd          *Etcd             `json:"etcd,omitempty"`
	Snapshots     *Snapshots        `json:"snapshots,omitempty"`
	// Restored is the ID of the last restore.
	Restored string `json:"restored,omitempty"`
}

// Program is an executable blob, linked at a path.
type Program struct {
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
}

// File is a file and its content. Missing directories are made with mode 0755.
type File struct {
	Path    string      `json:"path"`
	Mode    fs.FileMode `json:"mode"`
	Content []byte      `json:"content,omitempty"`
	// Identity stands for content that is made afresh each time, such as a key
	// and its certificate. The agent keeps the content that it has for as long
	// as the identity stays the same, so Content is needed only when it is new.
	Identity string `json:"identity,omitempty"`
}

// Process is a program that the agent keeps running. It is restarted when its
// command, its environment, its program's digest or a file in Reads changes.
type Process struct {
	Name string `json:"name"`
	// Command starts with an absolute path.
	Command []string `json:"command"`
	// Env is added to a PATH that has BinDir first.
	Env []string `json:"env,omitempty"`
	// StartArgs follow Command, but a change to them restarts nothing.
	StartArgs []string `json:"startArgs,omitempty"`
	Reads     []string `json:"reads,omitempty"`
	// After names processes that must have been healthy once before this one starts.
	After []string `json:"after,omitempty"`
	// AfterURL, if set, delays the start until that probe passes once, for at most a minute.
	AfterURL *Probe `json:"afterURL,omitempty"`
	// AfterImages delays the start until the plan's images are loaded.
	AfterImages bool   `json:"afterImages,omitempty"`
	Probe       *Probe `json:"probe,omitempty"`
	// NeedsPath, once the process has been healthy on this host, must exist for
	// it to start again. It keeps an etcd member that lost its data from coming back empty.
	NeedsPath string `json:"needsPath,omitempty"`
}

// Probe checks a process.
type Probe struct {
	// URL is http://, https:// (either must answer 200) or unix:// (must accept a connection).
	URL string `json:"url"`
	// CAFile signs the server's certificate.
	CAFile string `json:"caFile,omitempty"`
	// ClientFile holds a client certificate and its key.
	ClientFile string `json:"clientFile,omitempty"`
}

// Image is an image archive, held as a blob, that containerd must have.
type Image struct {
	// Name is the full reference that the image gets, whatever its archive calls it.
	Name   string `json:"name"`
	SHA256 string `json:"sha256"`
}

// Balancer forwards TCP connections to a healthy backend. A change of backends
// closes only the connections to those that left. Those to a backend that keeps failing its probe are closed while another passes.
type Balancer struct {
	// Listen is a loopback address.
	Listen string `json:"listen"`
	// Backends are host:port, tried in order of health and then of this list.
	Backends []string `json:"backends"`
	// Probe, if set, is asked of each backend, with the backend in place of the URL's host and port.
	Probe *Probe `json:"probe,omitempty"`
}

// PodNetwork is the built-in network: a bridge per node, joined by VXLAN.
type PodNetwork struct {
	NodeName string `json:"nodeName"`
	NodeIP   string `json:"nodeIP"`
	// ClusterCIDR holds every node's pod range. Traffic that leaves it is masqueraded.
	ClusterCIDR string `json:"clusterCIDR"`
	// Kubeconfig is the path of a kubeconfig that may list and watch Nodes.
	Kubeconfig string `json:"kubeconfig"`
}

// Etcd says how the agent reaches the host's etcd member.
type Etcd struct {
	URL        string `json:"url"`
	CAFile     string `json:"caFile"`
	ClientFile string `json:"clientFile"`
	DataDir    string `json:"dataDir"`
}

// Hash identifies a plan. Content that an Identity stands for is not part of it.
func (p NodeConfig) Hash() string {
	p.Files = slices.Clone(p.Files)
	for i := range p.Files {
		if p.Files[i].Identity != "" {
			p.Files[i].Content = nil
		}
	}
	return jsonhash.Of(p).String()
}

// Blobs lists the digests that a host needs for the plan.
func (p NodeConfig) Blobs() []string {
	var digests []string
	if p.Agent != "" {
		digests = append(digests, p.Agent)
	}
	for _, program := range p.Programs {
		digests = append(digests, program.SHA256)
	}
	for _, image := range p.Images {
		digests = append(digests, image.SHA256)
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}
