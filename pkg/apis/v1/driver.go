package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Driver adds a plugin to the server, under the name that specs then call it by. The plugin runs with
// the server's own rights, so only admins may edit Drivers. The server makes one for each built-in driver.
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
	// The driver as it describes itself.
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

// DriverProtocol is what a plugin speaks.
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
// +kubebuilder:validation:XValidation:rule="!has(self.builtin) || !self.builtin || (!has(self.url) && (!has(self.active) || self.active))",message="a built-in driver takes no url, and is not switched off here"
type DriverSpec struct {
	// Where the server gets the program: https://host/path, file:///path on the server, or oci://registry/repository.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^(https://[^/@]+/|file:///|oci://[^/@]+/).+$`
	// +optional
	URL string `json:"url,omitempty"`
	// The SHA-256 of the program. Nothing runs that does not have it.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	// +optional
	SHA256 string `json:"sha256,omitempty"`
	// With false the plugin is stopped, and its clusters wait.
	// +kubebuilder:default=true
	// +optional
	Active *bool `json:"active,omitempty"`
	// slipway, or kontainer-engine for a cluster driver that was written for Rancher.
	// +kubebuilder:default=slipway
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the protocol cannot change, since the clusters' state is in its form; add another Driver"
	// +optional
	Protocol DriverProtocol `json:"protocol,omitempty"`
	// The URL of the provider's API, in place of its usual one.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^https?://[^/@]+(/.*)?$`
	// +optional
	Endpoint string `json:"endpoint,omitempty"`
	// Lets clusters that name no credential use the server's own identity at the provider.
	// +optional
	ServerIdentity *ServerIdentity `json:"serverIdentity,omitempty"`
	// Bounds the calls to the plugin.
	// +optional
	Limits DriverLimits `json:"limits,omitzero"`
	// Marks the Driver that the server has made for one of its own drivers.
	// +optional
	Builtin bool `json:"builtin,omitempty"`
}

// ServerIdentity says who may use the server's own identity at a provider.
type ServerIdentity struct {
	// The namespaces whose clusters may; "*" stands for all.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1000
	// +kubebuilder:validation:items:MaxLength=63
	Namespaces []string `json:"namespaces"`
	// The server's environment variables that make up the identity, such as AWS_ROLE_ARN. They are sent with those clusters' calls alone.
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=128
	// +optional
	Variables []string `json:"variables,omitempty"`
}

// DriverLimits bounds the calls to a plugin. One that is over a limit is made later.
type DriverLimits struct {
	// Calls per second with one credential. 10 if left out; twice as many may come in a burst.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10000
	// +optional
	CallsPerSecond int32 `json:"callsPerSecond,omitempty"`
	// Calls at once, of which one credential gets half. 8 if left out.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=16
	// +optional
	Concurrency int32 `json:"concurrency,omitempty"`
	// How long one call may take. 60 if left out.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	// +optional
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// DriverStatus is a driver as it describes itself.
type DriverStatus struct {
	// The generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// The SHA-256 of the program in use. It is not that of the spec while a new one does not start.
	// +optional
	SHA256 string `json:"sha256,omitempty"`
	// Where the program in use came from.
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
	// How often this server has started the plugin again.
	// +optional
	Restarts int32 `json:"restarts,omitempty"`
	// Ready is True while the driver takes calls, and Updated while the program in use is that of the spec.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// DriverDescription says what an engine or a machine driver takes, and what it can do.
type DriverDescription struct {
	// The JSON Schema of its config. Fields that are writeOnly are secret, and come from the credentialSecret.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	ConfigSchema *runtime.RawExtension `json:"configSchema,omitempty"`
	// The JSON Schema of a pool's machine.config, for an engine that runs spec.pools itself.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	PoolSchema *runtime.RawExtension `json:"poolSchema,omitempty"`
	// The optional interfaces that it has, such as Planner or Zoner.
	// +listType=set
	// +optional
	Capabilities []string `json:"capabilities,omitempty"`
	// Whether a spec must name a credentialSecret.
	// +optional
	NeedsCredential bool `json:"needsCredential,omitempty"`
	// The type of that Secret, if it is not slipway.dev/credential.
	// +optional
	CredentialType string `json:"credentialType,omitempty"`
	// Whether an engine builds on Machines: required, optional, or empty for no.
	// +optional
	Machines string `json:"machines,omitempty"`
	// Whether an engine only watches a cluster that was made elsewhere.
	// +optional
	Adopts bool `json:"adopts,omitempty"`
	// Whether an engine takes the Kubernetes version from its own config, and none from spec.version.
	// +optional
	VersionInConfig bool `json:"versionInConfig,omitempty"`
	// Whether a machine driver's hosts are people's own, and so are never replaced unasked.
	// +optional
	OwnHosts bool `json:"ownHosts,omitempty"`
	// How the server reaches a plugin's hosts: ssh, join or both.
	// +listType=atomic
	// +optional
	Access []string `json:"access,omitempty"`
}
