// Package drivers defines what Slipway asks of the two kinds of driver: an
// Engine makes Kubernetes, a MachineDriver makes hosts.
//
// Every call is one short step that may be repeated: it starts or checks work
// and returns, saying through Progress what it waits for. The server can be
// killed between any two instructions, so a driver finds its earlier work by
// the IDs that it is given and never relies on having been called before.
package drivers

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Info describes a driver.
type Info struct {
	// Name is what a spec calls the driver.
	Name string
	// Version and Description are shown to people.
	Version, Description string
	// ConfigSchema is the JSON Schema of the driver's config. Nil means that it takes none. A property
	// that is writeOnly is secret: a spec may not hold it, and it is the Credential's key of that name.
	ConfigSchema json.RawMessage
	// CredentialType is the type of Secret that the driver accepts. Empty means slipway.dev/credential.
	// A plugin may also name slipway.dev/kubeconfig or slipway.dev/ssh, and no other.
	CredentialType corev1.SecretType
	// NeedsCredential makes credentialSecret required.
	NeedsCredential bool

	// Machines says whether an engine builds on Machines.
	Machines MachineUse
	// Adopts marks an engine that only monitors a cluster that was created elsewhere.
	Adopts bool
	// VersionInConfig marks an engine that takes the Kubernetes version from its own config, and none from spec.version.
	VersionInConfig bool
	// PoolSchema marks an engine that runs spec.pools itself, and is the JSON Schema of a pool's machine.config.
	PoolSchema json.RawMessage
	// Features lists the optional parts of a spec that an engine supports. If it is empty, AssumedFeatures apply.
	Features []Feature
	// RequiredRoles are the roles that a new cluster's Machines must cover before Create is called. Empty means etcd and controlplane.
	RequiredRoles []v1.Role
	// APIPort is the port of the API server on control-plane machines. Zero means 6443.
	APIPort int32
	// SystemObjects lists, as group/Kind/namespace/name, the objects that an engine applies in the cluster itself.
	// An object of a cluster-scoped kind has the namespace "default". Slipway leaves an add-on object with such a name to the engine.
	// Only an engine that lists some is given Configuration.Addons, to find those objects in.
	SystemObjects []string

	// OwnHosts marks a machine driver whose hosts are supplied by the user, and so are never replaced automatically.
	OwnHosts bool
	// Ranges are the address ranges of a machine driver's hosts, if they are fixed.
	Ranges []netip.Prefix
	// Local marks a driver whose clusters or hosts live on the server's machine and in its state directory.
	Local bool
	// Access lists the ways in which a plugin's hosts can be reached. If there are
	// two, the key "access" of a machine's config chooses, and the first is the default.
	Access []AccessMode
}

// AccessMode is a way in which the server reaches a plugin's hosts.
type AccessMode string

// The access modes.
const (
	// AccessSSH has the server log in, with the login that the driver returns as an SSHProvider.
	AccessSSH AccessMode = "ssh"
	// AccessJoin has the host run Machine.JoinCommand, and dial out.
	AccessJoin AccessMode = "join"
)

// MachineUse says whether an engine builds on Machines.
type MachineUse string

// The ways in which an engine can use Machines.
const (
	MachinesNone     MachineUse = ""
	MachinesOptional MachineUse = "optional"
	MachinesRequired MachineUse = "required"
)

// Ref identifies a Cluster or a Machine. Only ID is unique over time, and a
// tenant can write it: act on an instance only if its namespace matches too.
type Ref struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	ID        string `json:"id"`
}

// String returns namespace/name.
func (r Ref) String() string { return r.Namespace + "/" + r.Name }

// Credential is the content of a credential Secret.
type Credential map[string][]byte

// Progress says whether a step is done. The zero value means that it is.
type Progress struct {
	// WaitingFor completes the sentence "waiting for ...".
	WaitingFor string
	// RetryAfter is when to ask again.
	RetryAfter time.Duration
}

// Done reports whether nothing is left to wait for.
func (p Progress) Done() bool { return p.WaitingFor == "" }

// Wait returns the Progress of a step that is not done yet.
func Wait(retryAfter time.Duration, what string) Progress {
	return Progress{WaitingFor: what, RetryAfter: retryAfter}
}

// String says what the step waits for.
func (p Progress) String() string {
	if p.Done() {
		return "done"
	}
	return fmt.Sprintf("waiting for %s", p.WaitingFor)
}
