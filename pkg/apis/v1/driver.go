package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Driver registers a plugin with the server. Specs refer to the plugin by the Driver's name. The plugin runs with the server's privileges,
// so only administrators may edit Drivers. The server creates a Driver for each built-in driver.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name=Builtin,type=boolean,JSONPath=`.spec.builtin`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name=Description,type=string,JSONPath=`.status.description`,priority=1
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63 && !self.metadata.name.contains('.')",message="a driver's name has at most 63 characters and no dot"
type Driver struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Where the plugin comes from, and what it may do.
	Spec DriverSpec `json:"spec"`
	// The driver's description of itself.
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status DriverStatus `json:"status,omitzero"`
}

// DriverList is a list of Drivers.
//
// +kubebuilder:object:root=true
type DriverList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Driver `json:"items"`
}

// DriverProtocol is the protocol that a plugin implements.
//
// +kubebuilder:validation:Enum=slipway;kontainer-engine
type DriverProtocol string

// The protocols.
const (
	ProtocolSlipway         DriverProtocol = "slipway"
	ProtocolKontainerEngine DriverProtocol = "kontainer-engine"
)

// DriverSpec says where a plugin comes from, and what it may do.
//
// +kubebuilder:validation:XValidation:rule="(has(self.builtin) && self.builtin) || (has(self.url) && has(self.sha256))",message="a plugin needs url and sha256"
// +kubebuilder:validation:XValidation:rule="!has(self.builtin) || !self.builtin || (!has(self.url) && (!has(self.active) || self.active))",message="a built-in driver takes no url, and cannot be disabled through its Driver"
type DriverSpec struct {
	// Where the server downloads the binary from: https://host/path, file:///path on the server, or oci://registry/repository.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^(https://[^/@]+/|file:///|oci://[^/@]+/).+$`
	// +optional
	URL string `json:"url,omitempty"`
	// The SHA-256 checksum of the binary. A binary that does not match is never run.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	// +optional
	SHA256 string `json:"sha256,omitempty"`
	// If false, the plugin is stopped and its clusters wait.
	// +kubebuilder:default=true
	// +optional
	Active *bool `json:"active,omitempty"`
	// slipway, or kontainer-engine for a cluster driver that was written for Rancher.
	// +kubebuilder:default=slipway
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the protocol cannot change, because the state of existing clusters is stored in its format; add another Driver"
	// +optional
	Protocol DriverProtocol `json:"protocol,omitempty"`
	// Overrides the URL of the provider's API.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^https?://[^/@]+(/.*)?$`
	// +optional
	Endpoint string `json:"endpoint,omitempty"`
	// Lets clusters that name no credential use the server's own identity at the provider.
	// +optional
	ServerIdentity *ServerIdentity `json:"serverIdentity,omitempty"`
	// Limits the calls to the plugin.
	// +optional
	Limits DriverLimits `json:"limits,omitzero"`
	// Marks a Driver that the server created for one of its built-in drivers.
	// +optional
	Builtin bool `json:"builtin,omitempty"`
}

// ServerIdentity says who may use the server's own identity at a provider.
type ServerIdentity struct {
	// The namespaces whose clusters may use the identity. "*" means all namespaces.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1000
	// +kubebuilder:validation:items:MaxLength=63
	Namespaces []string `json:"namespaces"`
	// The server's environment variables that make up the identity, such as AWS_ROLE_ARN. They are sent only with the calls for those
	// clusters.
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=128
	// +optional
	Variables []string `json:"variables,omitempty"`
}

// DriverLimits limits the calls to a plugin. A call that exceeds a limit is delayed.
type DriverLimits struct {
	// Calls per second for each credential. Defaults to 10. A burst may be twice as large.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10000
	// +optional
	CallsPerSecond int32 `json:"callsPerSecond,omitempty"`
	// The maximum number of concurrent calls. One credential can use half of them. Defaults to 8.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=16
	// +optional
	Concurrency int32 `json:"concurrency,omitempty"`
	// The timeout of one call, in seconds. Defaults to 60.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	// +optional
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// DriverStatus is a driver's description of itself.
type DriverStatus struct {
	// The generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// The SHA-256 checksum of the binary in use. It differs from spec.sha256 while a new binary fails to start.
	// +optional
	SHA256 string `json:"sha256,omitempty"`
	// Where the binary in use came from.
	// +optional
	URL string `json:"url,omitempty"`
	// The driver's own version.
	// +optional
	Version string `json:"version,omitempty"`
	// What the driver is for.
	// +optional
	Description string `json:"description,omitempty"`
	// The engine, if the driver has one.
	// +optional
	Engine *DriverDescription `json:"engine,omitempty"`
	// The machine driver, if the driver has one.
	// +optional
	Machine *DriverDescription `json:"machine,omitempty"`
	// How many times this server has restarted the plugin.
	// +optional
	Restarts int32 `json:"restarts,omitempty"`
	// Ready is True while the driver accepts calls. Updated is True while the binary in use matches the spec.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// DriverDescription describes the configuration and capabilities of an engine or a machine driver.
type DriverDescription struct {
	// The JSON Schema of its config. Fields that are writeOnly are secret, and come from the credentialSecret.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	ConfigSchema *runtime.RawExtension `json:"configSchema,omitempty"`
	// The JSON Schema of a pool's machine.config, for an engine that manages spec.pools itself.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	PoolSchema *runtime.RawExtension `json:"poolSchema,omitempty"`
	// The optional interfaces that the driver implements, such as Planner or Zoner.
	// +listType=set
	// +optional
	Capabilities []string `json:"capabilities,omitempty"`
	// Whether a spec must name a credentialSecret.
	// +optional
	NeedsCredential bool `json:"needsCredential,omitempty"`
	// The type of that Secret, if it is not slipway.dev/credential.
	// +optional
	CredentialType string `json:"credentialType,omitempty"`
	// Whether an engine uses Machines: required, optional, or empty if it does not.
	// +optional
	Machines string `json:"machines,omitempty"`
	// Whether an engine only monitors a cluster that was created elsewhere.
	// +optional
	Adopts bool `json:"adopts,omitempty"`
	// Whether an engine takes the Kubernetes version from its own config instead of spec.version.
	// +optional
	VersionInConfig bool `json:"versionInConfig,omitempty"`
	// Whether a machine driver's hosts are supplied by the user, and so are not remediated by default.
	// +optional
	OwnHosts bool `json:"ownHosts,omitempty"`
	// How the server reaches a plugin's hosts: ssh, join or both.
	// +listType=atomic
	// +optional
	Access []string `json:"access,omitempty"`
	// The optional parts of a Cluster's spec that an engine supports, or None. It is empty if the engine does not declare them.
	// +listType=atomic
	// +optional
	Features []string `json:"features,omitempty"`
	// The roles that a new cluster's Machines must cover. If it is empty, they are etcd and controlplane.
	// +listType=atomic
	// +optional
	RequiredRoles []string `json:"requiredRoles,omitempty"`
	// The port of the API server on control-plane machines, if it is not 6443.
	// +optional
	APIPort int32 `json:"apiPort,omitempty"`
	// The objects that an engine applies in the cluster itself, as group/Kind/namespace/name.
	// +listType=atomic
	// +optional
	SystemObjects []string `json:"systemObjects,omitempty"`
	// The address ranges of a machine driver's hosts, if they are fixed.
	// +listType=atomic
	// +optional
	Ranges []string `json:"ranges,omitempty"`
	// Whether the driver's clusters or hosts live on the server's own machine.
	// +optional
	Local bool `json:"local,omitempty"`
}
