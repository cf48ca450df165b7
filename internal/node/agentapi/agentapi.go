// Package agentapi is the contract between the native engine and the node
// agent: the plan that a node is given, what it reports, and the calls that
// carry them. Agents outlive the server that installed them, so these types
// grow by addition only.
package agentapi

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
)

// Where the agent lives on a host.
const (
	// Socket is the only thing that the agent listens on for orders.
	Socket = "/run/slipway/agent.sock"
	// DataDir holds the agent's own state.
	DataDir = "/var/lib/slipway"
	// Binary is the agent program, or a link to it.
	Binary = DataDir + "/agent"
	// BinDir is where Process commands find a plan's programs.
	BinDir = DataDir + "/bin"
	// SharedBlobDir, if it exists, holds blobs by SHA-256 that need no upload.
	SharedBlobDir = "/opt/slipway/blobs"
	// PreloadDir, if it exists, is an unpacked image archive that is loaded once, before the kubelet starts.
	PreloadDir = "/opt/slipway/preload"
	// ContainerDir exists on a host that is a container, and may hold the resolv.conf for its pods.
	ContainerDir = "/run/slipway-container"
	// EtcdProcess and APIServerProcess name the two processes that the agent itself watches over.
	EtcdProcess      = "etcd"
	APIServerProcess = "kube-apiserver"
	// LocalAPI is where a node reaches an API server that works.
	LocalAPI = "127.0.0.1:6444"
	// LogDir holds a rotated log per process, <name>.log.
	LogDir = "/var/log/slipway"
	// ContainerdSocket is where containerd listens.
	ContainerdSocket = "/run/containerd/containerd.sock"
)

// The refusals that callers tell apart, with errors.Is.
var (
	// ErrStaleEpoch means that the agent has had a plan from a newer manager epoch.
	ErrStaleEpoch = errors.New("the node takes orders from a newer manager")
	// ErrOtherOwner means that the host runs a plan of another cluster or machine.
	ErrOtherOwner = errors.New("the host belongs to another cluster or machine")
	// ErrEtcdNotYet is etcd's refusal of a membership change that will succeed
	// later: a learner that has not caught up, or a cluster that changed a moment ago.
	ErrEtcdNotYet = errors.New("etcd is not ready for that change yet")
)

// Agent is one node's agent. Every call is short and may be repeated.
type Agent interface {
	// Status reports on the host and its plan. It answers from memory.
	Status(ctx context.Context) (Status, error)
	// MissingBlobs returns those of the SHA-256 digests that the host lacks.
	MissingBlobs(ctx context.Context, digests []string) ([]string, error)
	// PutBlob stores content, if it has that digest.
	PutBlob(ctx context.Context, digest string, content io.Reader) error
	// Bootstrap starts the steps, unless they run or have succeeded. It reports a failure once, and the next call tries again.
	Bootstrap(ctx context.Context, data Bootstrap) (done bool, err error)
	// Apply stores a plan durably and returns; the agent then works towards it.
	Apply(ctx context.Context, plan NodeConfig) error
	// LoadImage imports an image archive, in Docker's or the OCI layout, for the kubelet to use.
	LoadImage(ctx context.Context, archive io.Reader) error
	// Logs returns the last lines of a process's log.
	Logs(ctx context.Context, process string, lines int) (string, error)
	// Etcd asks the host's own etcd member.
	Etcd(ctx context.Context, r EtcdRequest) (EtcdStatus, error)
	// Snapshot takes one and copies it to S3, as far as that is not done. Like Reset, it reports as Bootstrap does.
	Snapshot(ctx context.Context, r SnapshotRequest) (done bool, err error)
	// ReadSnapshot hands the content of one to use.
	ReadSnapshot(ctx context.Context, name string, use func(io.Reader) error) error
	// PutSnapshot stores one, if it is whole.
	PutSnapshot(ctx context.Context, name string, content io.Reader) error
	// DeleteSnapshot deletes the host's copy of one, if it has that.
	DeleteSnapshot(ctx context.Context, name string) error
	// Reset does the host's part in a restore.
	Reset(ctx context.Context, r Reset) (done bool, err error)
	// Reboot reboots the host, unless it has done so since it had that BootID.
	Reboot(ctx context.Context, bootID string) error
}

// Status is an agent's report.
type Status struct {
	Facts Facts `json:"facts"`
	// Hostname is the kernel's, which the controller manager and the scheduler put into their leases.
	Hostname string `json:"hostname,omitempty"`
	// AgentSHA256 is the digest of the agent that runs.
	AgentSHA256 string `json:"agentSHA256"`
	// NodeConfigHash is the Hash of the stored plan, or empty.
	NodeConfigHash string `json:"planHash,omitempty"`
	// Epoch is that of the stored plan.
	Epoch int64 `json:"epoch,omitempty"`
	// Applied is true once every file and program of that plan is in place,
	// every process runs as it says, and its images are loaded.
	Applied bool `json:"applied,omitempty"`
	// WaitingFor names what keeps it from being applied, if nothing has failed.
	WaitingFor string `json:"waitingFor,omitempty"`
	// Error is why the last try at applying it failed. The agent keeps trying.
	Error     string          `json:"error,omitempty"`
	Processes []ProcessStatus `json:"processes,omitempty"`
	// Identities maps the path of each file that has an Identity to it.
	Identities map[string]string `json:"identities,omitempty"`
	// HasEtcdData is true if the plan's etcd data directory holds a member's data.
	HasEtcdData bool `json:"hasEtcdData,omitempty"`
	// Restored is the ID of the restore that its data comes from.
	Restored  string     `json:"restored,omitempty"`
	Snapshots []Snapshot `json:"snapshots,omitempty"`
	// SnapshotProblem is why the last scheduled one was not taken or copied.
	SnapshotProblem string `json:"snapshotProblem,omitempty"`
	// FreeBytes is the room on the disk that holds the agent's files.
	FreeBytes uint64 `json:"freeBytes,omitempty"`
	BootID    string `json:"bootID,omitempty"`
	// Drift lists the latest repairs, and Held is true while root on the host has suspended them.
	Drift []Drift `json:"drift,omitempty"`
	Held  bool    `json:"held,omitempty"`
	// KeepsOriginals is true of an agent that puts back the file which one of a plan's has replaced.
	KeepsOriginals bool `json:"keepsOriginals,omitempty"`
	// EncryptsSnapshots is true of an agent that knows Snapshots.Upload, Reset.Saved and the trigger snapshot.Restore.
	EncryptsSnapshots bool `json:"encryptsSnapshots,omitempty"`
	// SuspendsAPIServer is true of an agent that stops the host's API server while the etcd member beside it has failed.
	SuspendsAPIServer bool `json:"suspendsAPIServer,omitempty"`
	// Defragmenting is true while the host's etcd member is being defragmented, and so answers no read.
	Defragmenting bool `json:"defragmenting,omitempty"`
	// EtcdVersion is that of the etcd inside the agent.
	EtcdVersion string `json:"etcdVersion,omitempty"`
}

// Facts are what a plan depends on in its host.
type Facts struct {
	// Arch is named as GOARCH does.
	Arch string `json:"arch"`
	// UserNamespace is true if the host's root is not the machine's.
	UserNamespace bool `json:"userNamespace,omitempty"`
	// Container is true if the host is a container, whose root may be the machine's.
	Container bool `json:"container,omitempty"`
	Systemd   bool `json:"systemd,omitempty"`
	CgroupV2  bool `json:"cgroupV2,omitempty"`
	// ResolvConf is the file that lists name servers which pods can reach.
	ResolvConf string `json:"resolvConf,omitempty"`
	// HasNameservers is true if that file lists any.
	HasNameservers bool `json:"hasNameservers,omitempty"`
}

// Contained is true of a host that shares its kernel, disk and memory with a machine around it.
func (f Facts) Contained() bool { return f.UserNamespace || f.Container }

// ProcessStatus reports on one supervised process.
type ProcessStatus struct {
	Name string `json:"name"`
	// PID is 0 while the process does not run.
	PID int `json:"pid,omitempty"`
	// Healthy is true while it runs as the stored plan says and passes its probe.
	Healthy bool `json:"healthy,omitempty"`
	// Crashes counts how often in a row it ended unasked, since its definition last changed or it last ran well.
	Crashes int `json:"crashes,omitempty"`
	// Problem is the probe's error, or the exit status with the telling lines of its log.
	Problem string `json:"problem,omitempty"`
	// Current is true while it runs as the stored plan says, whatever its probe answers.
	Current bool `json:"current,omitempty"`
	// WaitingFor names what holds back its start. Waiting is no Problem.
	WaitingFor string `json:"waitingFor,omitempty"`
}

// EtcdAction is what an EtcdRequest asks for.
type EtcdAction string

// The actions. Each returns the status that follows it, and is no error if it has been done already.
const (
	EtcdGetStatus  EtcdAction = "status"
	EtcdAddLearner EtcdAction = "add-learner"
	EtcdPromote    EtcdAction = "promote"
	EtcdRemove     EtcdAction = "remove"
	// EtcdMoveLeader must be sent to the leader's own agent.
	EtcdMoveLeader EtcdAction = "move-leader"
	// EtcdDefragment is for the host's own member, and EtcdDisarm clears all alarms.
	EtcdDefragment EtcdAction = "defragment"
	EtcdDisarm     EtcdAction = "disarm"
	// EtcdCompact discards all history before the current revision. Only an agent that reports a Revision knows it.
	EtcdCompact EtcdAction = "compact"
)

// EtcdRequest is one call to a host's etcd member.
type EtcdRequest struct {
	Action EtcdAction `json:"action"`
	// PeerURL names the learner to add.
	PeerURL string `json:"peerURL,omitempty"`
	// MemberID names the member to promote, remove or make leader.
	MemberID uint64 `json:"memberID,omitempty,string"`
}

// EtcdStatus is one member's view of etcd.
type EtcdStatus struct {
	ClusterID     uint64   `json:"clusterID,string"`
	MemberID      uint64   `json:"memberID,string"`
	LeaderID      uint64   `json:"leaderID,string"`
	DatabaseBytes int64    `json:"databaseBytes,omitempty"`
	Alarms        []string `json:"alarms,omitempty"`
	Version       string   `json:"version,omitempty"`
	Learner       bool     `json:"learner,omitempty"`
	// InUseBytes is the part of the database that a defragmentation would keep, and QuotaBytes is negative
	// if the member has no quota. Agents of the first release report neither, and no Revision.
	InUseBytes int64 `json:"inUseBytes,omitempty"`
	QuotaBytes int64 `json:"quotaBytes,omitempty"`
	Revision   int64 `json:"revision,omitempty"`
	// Healthy is true if this member is a voter and has just served a linearizable read.
	Healthy bool `json:"healthy,omitempty"`
	// Members is set only if Healthy, so that it is never out of date.
	Members []EtcdMember `json:"members,omitempty"`
}

// EtcdMember is one entry of etcd's membership.
type EtcdMember struct {
	ID uint64 `json:"id,string"`
	// Name is empty until the member has started.
	Name    string `json:"name,omitempty"`
	PeerURL string `json:"peerURL"`
	Learner bool   `json:"learner,omitempty"`
}

// Greeting is the line with which `agent dial` says that the agent's stream follows.
const Greeting = "slipway agent connected"

// OwnerFile holds, on a host of someone's own, the ID of the machine that the agent was installed for.
const OwnerFile = DataDir + "/owner"

// ReleasingFile keeps the agent from being started while its host is cleaned. It is removed after Binary.
const ReleasingFile = DataDir + "/releasing"

// NodeDirs are where a node keeps files outside DataDir. On a host of someone's
// own they must be empty at first, which is what makes it safe to empty them at the end.
var NodeDirs = []string{
	"/etc/kubernetes", "/etc/containerd", "/etc/cni/net.d", "/opt/cni/bin", "/opt/containerd", "/var/lib/etcd", "/var/lib/kubelet", "/var/lib/containerd",
	"/var/lib/cni", "/var/log/pods", "/var/log/containers", LogDir, "/run/containerd", "/run/slipway",
}

// InNodeDirs reports whether a path lies in one of NodeDirs.
func InNodeDirs(path string) bool {
	return slices.ContainsFunc(NodeDirs, func(dir string) bool { return strings.HasPrefix(path, dir+"/") })
}
