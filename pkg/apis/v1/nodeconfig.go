package v1

import corev1 "k8s.io/api/core/v1"

// SecretTypeConfig is the type of the Secrets that files and variables are read from.
const SecretTypeConfig corev1.SecretType = "slipway.dev/config"

// LabelConfig must be "true" on a ConfigMap for a spec to name it. It is to a ConfigMap what its type is to a Secret.
const LabelConfig = "slipway.dev/config"

// ComponentName is a component's field in spec.components.
//
// +kubebuilder:validation:Enum=apiServer;controllerManager;scheduler;etcd;kubelet;kubeProxy;containerd
type ComponentName string

// The components that are processes of a node.
const (
	ComponentAPIServer         ComponentName = "apiServer"
	ComponentControllerManager ComponentName = "controllerManager"
	ComponentScheduler         ComponentName = "scheduler"
	ComponentEtcd              ComponentName = "etcd"
	ComponentKubelet           ComponentName = "kubelet"
	ComponentKubeProxy         ComponentName = "kubeProxy"
	ComponentContainerd        ComponentName = "containerd"
)

// CloudProvider says who ties a cluster's Nodes to a cloud.
//
// +kubebuilder:validation:Enum=external
type CloudProvider string

// CloudProviderExternal leaves that to a cloud controller manager of the user's.
const CloudProviderExternal CloudProvider = "external"

// File is a file that is kept on machines.
//
// +kubebuilder:validation:XValidation:rule="!has(self.content) || !has(self.contentFrom)",message="give either content or contentFrom"
type File struct {
	// The absolute path. Missing directories are made.
	// +kubebuilder:validation:MinLength=2
	// +kubebuilder:validation:MaxLength=1024
	Path string `json:"path"`
	// The text of the file. With neither this nor contentFrom, the file is empty.
	// +kubebuilder:validation:MaxLength=262144
	// +optional
	Content string `json:"content,omitempty"`
	// Where to read the content from. A change there is rolled out like a change here.
	// +optional
	ContentFrom *ValueSource `json:"contentFrom,omitempty"`
	// The permissions in octal, in quotes. If left out, "0600" for content from a Secret and else "0644". The owner is root.
	// +kubebuilder:validation:Pattern=`^0?[0-7]{3}$`
	// +optional
	Mode string `json:"mode,omitempty"`
	// Only machines with one of these roles get the file. All do if left out.
	// +listType=set
	// +kubebuilder:validation:MaxItems=3
	// +optional
	Roles []Role `json:"roles,omitempty"`
	// Components that restart when the file changes, beside those whose flags, variables or configuration name it.
	// +listType=set
	// +kubebuilder:validation:MaxItems=7
	// +optional
	UsedBy []ComponentName `json:"usedBy,omitempty"`
}

// ValueSource names a value that is kept outside the spec.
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

// KeyRef names one value of a Secret or a ConfigMap.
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
	// The value, as it is: nothing in it is expanded.
	// +kubebuilder:validation:MaxLength=32768
	// +optional
	Value string `json:"value,omitempty"`
	// Where to read the value from. Line ends at its end are dropped.
	// +optional
	ValueFrom *ValueSource `json:"valueFrom,omitempty"`
}

// RepeatedArg is a flag that is given once for each of several values.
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

// Pin is a build of a program to run in place of the release's.
//
// +structType=atomic
type Pin struct {
	// The version of that build, such as v2.1.6.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=64
	Version string `json:"version"`

	Download `json:",inline"`

	// The builds for machines of an architecture that url is not for.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=2
	// +optional
	Architectures []ArchitectureDownload `json:"architectures,omitempty"`
}

// Download is a file that the server fetches and checks.
type Download struct {
	// The https:// or http:// URL of the program, or of a tar archive that holds it.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url"`
	// The SHA-256 of what is at the URL.
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
	SHA256 string `json:"sha256"`
}

// ArchitectureDownload is a pinned build for one architecture.
type ArchitectureDownload struct {
	// The architecture.
	// +kubebuilder:validation:Enum=amd64;arm64
	Name string `json:"name"`

	Download `json:",inline"`
}

// Helper holds the settings of a program that others start.
type Helper struct {
	// A build to run in place of the release's.
	// +optional
	Pin *Pin `json:"pin,omitempty"`
}

// NodeConfig is what the machines of one pool have beyond the cluster's files and components. It changes in place.
type NodeConfig struct {
	// Files for these machines. One with the path of a file in spec.files takes its place.
	// +listType=map
	// +listMapKey=path
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Files []File `json:"files,omitempty"`
	// Settings that are laid over those in spec.components.
	// +optional
	Components NodeComponents `json:"components,omitzero"`
}

// NodeComponents holds settings for the programs that every machine runs.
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

// MachineVersions are the versions of the programs that a machine runs. Those that it does not run are left out.
type MachineVersions struct {
	// The Kubernetes release that the programs which are not pinned come from.
	// +optional
	Release string `json:"release,omitempty"`
	// The node agent.
	// +optional
	Agent string `json:"agent,omitempty"`
	// The SHA-256 of the node agent, which tells builds of one version apart.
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
