package v1

import corev1 "k8s.io/api/core/v1"

// SecretTypeConfig is the type of the Secrets that files and environment variables are read from.
const SecretTypeConfig corev1.SecretType = "slipway.dev/config"

// LabelConfig must be "true" on a ConfigMap for a spec to refer to it. ConfigMaps have no type, so the label serves as one.
const LabelConfig = "slipway.dev/config"

// ComponentName is a component's field in spec.components.
//
// +kubebuilder:validation:Enum=apiServer;controllerManager;scheduler;etcd;kubelet;kubeProxy;containerd
type ComponentName string

// The components that run as processes on a node.
const (
	ComponentAPIServer         ComponentName = "apiServer"
	ComponentControllerManager ComponentName = "controllerManager"
	ComponentScheduler         ComponentName = "scheduler"
	ComponentEtcd              ComponentName = "etcd"
	ComponentKubelet           ComponentName = "kubelet"
	ComponentKubeProxy         ComponentName = "kubeProxy"
	ComponentContainerd        ComponentName = "containerd"
)

// CloudProvider selects what integrates a cluster's Nodes with a cloud.
//
// +kubebuilder:validation:Enum=external
type CloudProvider string

// CloudProviderExternal leaves the integration to a cloud controller manager that the user installs.
const CloudProviderExternal CloudProvider = "external"

// File is a file that Slipway manages on machines.
//
// +kubebuilder:validation:XValidation:rule="!has(self.content) || !has(self.contentFrom)",message="give either content or contentFrom"
type File struct {
	// The absolute path. Missing directories are created.
	// +kubebuilder:validation:MinLength=2
	// +kubebuilder:validation:MaxLength=1024
	Path string `json:"path"`
	// The text of the file. With neither this nor contentFrom, the file is empty.
	// +kubebuilder:validation:MaxLength=262144
	// +optional
	Content string `json:"content,omitempty"`
	// Where to read the content from. A change to the source is rolled out like a change to the spec.
	// +optional
	ContentFrom *ValueSource `json:"contentFrom,omitempty"`
	// The permissions, as a quoted octal number. Defaults to "0600" for content from a Secret, and otherwise to "0644". The owner is root.
	// +kubebuilder:validation:Pattern=`^0?[0-7]{3}$`
	// +optional
	Mode string `json:"mode,omitempty"`
	// Only machines with one of these roles get the file. If omitted, all machines do, except that a file from a Secret that only the control
	// plane or etcd uses goes only to their machines.
	// +listType=set
	// +kubebuilder:validation:MaxItems=3
	// +optional
	Roles []Role `json:"roles,omitempty"`
	// Components to restart when the file changes, in addition to those whose flags, environment variables or configuration refer to it.
	// +listType=set
	// +kubebuilder:validation:MaxItems=7
	// +optional
	UsedBy []ComponentName `json:"usedBy,omitempty"`
}

// ValueSource refers to a value that is stored outside the spec.
//
// +kubebuilder:validation:XValidation:rule="has(self.secretKeyRef) != has(self.configMapKeyRef)",message="give either secretKeyRef or configMapKeyRef"
// +structType=atomic
type ValueSource struct {
	// A key of a Secret of type slipway.dev/config in this namespace.
	// +optional
	SecretKeyRef *KeyRef `json:"secretKeyRef,omitempty"`
	// A key of a ConfigMap in this namespace that has the label slipway.dev/config: "true".
	// +optional
	ConfigMapKeyRef *KeyRef `json:"configMapKeyRef,omitempty"`
}

// KeyRef selects one key of a Secret or a ConfigMap.
//
// +structType=atomic
type KeyRef struct {
	// The object's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
	// The value's key.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Key string `json:"key"`
}

// EnvVar is an environment variable of a component.
//
// +kubebuilder:validation:XValidation:rule="!has(self.value) || !has(self.valueFrom)",message="give either value or valueFrom"
type EnvVar struct {
	// The variable's name.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[A-Za-z_][A-Za-z0-9_]*$`
	Name string `json:"name"`
	// The literal value. Nothing in it is expanded.
	// +kubebuilder:validation:MaxLength=32768
	// +optional
	Value string `json:"value,omitempty"`
	// Where to read the value from. Trailing newlines are removed.
	// +optional
	ValueFrom *ValueSource `json:"valueFrom,omitempty"`
}

// RepeatedArg is a flag that is passed once for each of several values.
type RepeatedArg struct {
	// The flag's name, without leading dashes.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
	// The values, in order.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=32768
	Values []string `json:"values"`
}

// Pin is a binary to run instead of the one in the release.
//
// +structType=atomic
type Pin struct {
	// The binary's version, such as v2.1.6.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=64
	Version string `json:"version"`

	Download `json:",inline"`

	// The binaries for machines whose architecture differs from that of url.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=2
	// +optional
	Architectures []ArchitectureDownload `json:"architectures,omitempty"`
}

// Download is a file that the server downloads and verifies.
type Download struct {
	// The https:// or http:// URL of the binary, or of a tar archive that contains it.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url"`
	// The SHA-256 checksum of the file at the URL.
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
	SHA256 string `json:"sha256"`
}

// ArchitectureDownload is a pinned binary for one architecture.
type ArchitectureDownload struct {
	// The architecture.
	// +kubebuilder:validation:Enum=amd64;arm64
	Name string `json:"name"`

	Download `json:",inline"`
}

// Helper holds the settings of a binary that another component runs.
type Helper struct {
	// A binary to run instead of the one in the release.
	// +optional
	Pin *Pin `json:"pin,omitempty"`
}

// NodeConfig holds the files and component settings that one pool adds to the cluster's. It is updated in place.
type NodeConfig struct {
	// Files for these machines. A file with the same path as one in spec.files overrides it.
	// +listType=map
	// +listMapKey=path
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Files []File `json:"files,omitempty"`
	// Settings that override those in spec.components.
	// +optional
	Components NodeComponents `json:"components,omitzero"`
}

// NodeComponents holds settings for the components that every machine runs.
type NodeComponents struct {
	// The kubelet.
	// +optional
	Kubelet Component `json:"kubelet,omitzero"`
	// kube-proxy.
	// +optional
	KubeProxy Component `json:"kubeProxy,omitzero"`
	// containerd.
	// +optional
	Containerd Component `json:"containerd,omitzero"`
	// runc.
	// +optional
	Runc Helper `json:"runc,omitzero"`
}

// MachineVersions are the versions of the components that a machine runs. Components that it does not run are omitted.
type MachineVersions struct {
	// The Kubernetes release that supplies the binaries that are not pinned.
	// +optional
	Release string `json:"release,omitempty"`
	// The node agent.
	// +optional
	Agent string `json:"agent,omitempty"`
	// The SHA-256 checksum of the node agent, which distinguishes builds of the same version.
	// +optional
	AgentSHA256 string `json:"agentSHA256,omitempty"`
	// kube-apiserver.
	// +optional
	APIServer string `json:"apiServer,omitempty"`
	// kube-controller-manager.
	// +optional
	ControllerManager string `json:"controllerManager,omitempty"`
	// kube-scheduler.
	// +optional
	Scheduler string `json:"scheduler,omitempty"`
	// etcd.
	// +optional
	Etcd string `json:"etcd,omitempty"`
	// The kubelet.
	// +optional
	Kubelet string `json:"kubelet,omitempty"`
	// kube-proxy.
	// +optional
	KubeProxy string `json:"kubeProxy,omitempty"`
	// containerd.
	// +optional
	Containerd string `json:"containerd,omitempty"`
	// runc, if it is pinned.
	// +optional
	Runc string `json:"runc,omitempty"`
}
