package drivers

import (
	"context"
	"encoding/json"
	"net"
	"strings"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// MachineDriver makes hosts. Its methods are called for many machines at once.
type MachineDriver interface {
	Info() Info
	// Get looks for the machine's instance by its ID and changes nothing. It
	// returns ErrNotFound only if the provider confirms that there is none.
	Get(ctx context.Context, m Machine) (Instance, error)
	// Create starts to make the instance. If one with the machine's ID exists,
	// it returns that one or ErrAlreadyExists.
	Create(ctx context.Context, m Machine) (Instance, error)
	// Update carries on with an instance that exists.
	Update(ctx context.Context, m Machine) (Instance, error)
	// Delete is done once the instance is gone, also if it never existed or
	// the machine's config is invalid.
	Delete(ctx context.Context, m Machine) (Progress, error)
}

// Machine is what a machine driver is told about one machine.
type Machine struct {
	Ref
	Cluster    Ref
	Roles      []v1.Role
	Zone       string
	Config     json.RawMessage
	Credential Credential
	// ProviderID is what the driver last reported. A tenant can write it.
	ProviderID string
	// KubernetesVersion is what the machine is likely to run, for a driver that can preload it. It is set only for Create.
	KubernetesVersion string
	// JoinCommand is, with AccessJoin, the shell command that the host must run once as root. It is secret,
	// set only for Create and Update while ProviderID is empty, and the same each time.
	JoinCommand string
}

// Instance is a host as its provider reports it.
type Instance struct {
	// Progress is done once the host can be reached.
	Progress Progress
	// ProviderID is a URL whose last path segment is unique.
	ProviderID string
	// State is the provider's own word, such as Running. See StateStopped.
	State string
	// Addresses has at least an InternalIP once Progress is done.
	Addresses     []v1.Address
	Region        string
	Zone          string
	InstanceType  string
	Interruptible bool
}

// StateStopped is the State of an instance that someone has stopped and may start again. Remediation leaves it alone.
// An instance that its provider has reclaimed, such as a spot instance, must have another State.
const StateStopped = "Stopped"

// Stopped reports whether the State is Stopped or Stopping, in upper or lower case.
func (i Instance) Stopped() bool {
	return strings.EqualFold(i.State, StateStopped) || strings.EqualFold(i.State, "Stopping")
}

// SSHProvider is a MachineDriver whose hosts the server logs in to, to install and reach the node agent.
type SSHProvider interface {
	// SSHAccess returns the login of a machine whose instance is done.
	SSHAccess(ctx context.Context, m Machine) (SSHAccess, error)
}

// SSHAccess is the login to a host.
type SSHAccess struct {
	Address string
	// Port is 22 if it is 0.
	Port int32
	// User is root, or may use sudo without a password.
	User string
	// PrivateKey is in PEM or OpenSSH's format, without a passphrase.
	PrivateKey []byte
	// HostKey is the host's public key, as in authorized_keys. If it is empty, the first one seen is trusted from then on.
	HostKey string
}

// AgentDialer is a MachineDriver whose hosts run the node agent.
// It is for built-in drivers only. A plugin lists the ways to its hosts in Info.Access.
type AgentDialer interface {
	// DialAgent opens a stream to the agent's socket. If no agent runs on the
	// host, it first installs the given one.
	DialAgent(ctx context.Context, m Machine, agent AgentSource) (net.Conn, error)
}

// APIDialer is a MachineDriver whose hosts the server may have no route to.
// All of the server's traffic to their cluster's API goes through it.
// It is for built-in drivers only. A plugin lists the ways to its hosts in Info.Access.
type APIDialer interface {
	// DialAPI opens a stream to an API server, by way of a control-plane machine.
	DialAPI(ctx context.Context, m Machine) (net.Conn, error)
}

// AgentSource returns the agent binary for an architecture, named as GOARCH does.
type AgentSource func(arch string) (AgentBinary, error)

// AgentBinary is an agent binary on the server's disk.
type AgentBinary struct {
	Path   string
	SHA256 string
}

// Infrastructure is a MachineDriver that also makes what a cluster's machines
// share: a network, and a load balancer for the API server.
type Infrastructure interface {
	// EnsureInfrastructure is called before any machine exists, and again
	// whenever the backends change.
	EnsureInfrastructure(ctx context.Context, r InfrastructureRequest) (InfrastructureResult, error)
	// DeleteInfrastructure is called after the last machine is gone. It is done
	// once nothing is left.
	DeleteInfrastructure(ctx context.Context, r InfrastructureRequest) (Progress, error)
}

// InfrastructureRequest describes what a cluster's machines share.
type InfrastructureRequest struct {
	Cluster Ref
	// Config and Credential are those of the cluster's first machines with this driver.
	Config     json.RawMessage
	Credential Credential
	// Endpoint is what the driver last reported. It is in certificates and
	// kubeconfigs, so the driver keeps it if it can.
	Endpoint string
	// Backends are the API servers to balance over, as host:port.
	Backends []string
}

// InfrastructureResult reports on a cluster's infrastructure.
type InfrastructureResult struct {
	Progress Progress
	// Endpoint is the load balancer as host:port, or empty if there is none.
	Endpoint string
}

// Zoner is a MachineDriver with failure domains to spread control planes over.
type Zoner interface {
	// Zones lists the zones that a machine with this config may be made in.
	Zones(ctx context.Context, config json.RawMessage, credential Credential) ([]string, error)
}

// Lister is a MachineDriver that can list the instances with Slipway's tags.
type Lister interface {
	// List returns, for each such instance that the credential can see, the Machine that would delete it.
	List(ctx context.Context, config json.RawMessage, credential Credential) ([]Machine, error)
}
