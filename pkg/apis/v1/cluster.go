package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Cluster is a Kubernetes cluster that Slipway creates, changes and deletes.
// Whoever may edit it has root on its nodes.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name=Nodes,type=string,JSONPath=`.status.nodes.summary`
// +kubebuilder:printcolumn:name=Driver,type=string,JSONPath=`.status.driver`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Attention,type=string,JSONPath=`.status.conditions[?(@.type=="NeedsAttention")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.waits[0].reason`
// +kubebuilder:printcolumn:name=Endpoint,type=string,JSONPath=`.status.apiEndpoint`,priority=1
// +kubebuilder:printcolumn:name="Last Snapshot",type=date,JSONPath=`.status.lastSnapshot`,priority=1
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`,priority=1
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 32 && !self.metadata.name.contains('.')",message="a cluster's name has at most 32 characters and no dot, because the names of its nodes start with it"
type Cluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The cluster as it should be.
	// +kubebuilder:default={}
	// +optional
	Spec ClusterSpec `json:"spec"`
	// The cluster as it was last seen.
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status ClusterStatus `json:"status,omitzero"`
}

// ClusterList is a list of Clusters.
//
// +kubebuilder:object:root=true
type ClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Cluster `json:"items"`
}

// ClusterSpec is a cluster as it should be.
//
// +kubebuilder:validation:XValidation:rule="!has(self.etcd) || has(self.controlPlane)",message="dedicated etcd machines need spec.controlPlane"
type ClusterSpec struct {
	// The Kubernetes version, such as v1.34.3. Empty means the version that is
	// applied, else the kubernetes-version setting.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Version string `json:"version,omitempty"`
	// The driver that makes Kubernetes. It cannot change later.
	// +kubebuilder:default={driver: native}
	// +optional
	Engine Engine `json:"engine,omitzero"`
	// The machines that run the API server and, unless spec.etcd is given, etcd.
	// +optional
	ControlPlane *ControlPlanePool `json:"controlPlane,omitempty"`
	// Machines of its own for etcd.
	// +optional
	Etcd *ControlPlanePool `json:"etcd,omitempty"`
	// Groups of like worker machines.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=200
	// +optional
	Pools []Pool `json:"pools,omitempty"`
	// Extra settings for the programs that make up Kubernetes.
	// +optional
	Components Components `json:"components,omitzero"`
	// Files kept on the machines. One that leaves this list is removed, and what was there before it is put back.
	// +listType=map
	// +listMapKey=path
	// +kubebuilder:validation:MaxItems=128
	// +optional
	Files []File `json:"files,omitempty"`
	// With external, Nodes wait for a cloud controller manager that you install. It cannot change once the cluster exists.
	// +optional
	CloudProvider CloudProvider `json:"cloudProvider,omitempty"`
	// Where clients reach the API server. Without a host, the machine driver's
	// load balancer is used, else the control-plane machines themselves.
	// +optional
	Endpoint *Endpoint `json:"endpoint,omitempty"`
	// The pod and Service networks. They cannot change once the cluster exists.
	// +kubebuilder:default={}
	// +optional
	Network Network `json:"network,omitzero"`
	// Image registries. The first one also supplies the system images.
	// +listType=map
	// +listMapKey=host
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Registries []Registry `json:"registries,omitempty"`
	// The proxy for image pulls, single sign-on, S3, charts, pinned programs and the tunnels of hosts that dial out.
	// +optional
	Proxy *Proxy `json:"proxy,omitempty"`
	// PEM certificates of authorities to trust for those, beside the system's. They admit nobody to the cluster.
	// +kubebuilder:validation:MaxLength=262144
	// +optional
	TrustedCAs string `json:"trustedCAs,omitempty"`
	// Manifests and charts kept applied in the cluster. Objects that leave this list are deleted,
	// unless they hold data or existed before they were listed.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=128
	// +optional
	Addons []Addon `json:"addons,omitempty"`
	// When etcd is saved, and where to.
	// +optional
	Snapshots *Snapshots `json:"snapshots,omitempty"`
	// The lifetime of certificates, and the authority above the cluster's own.
	// +optional
	PKI PKI `json:"pki,omitzero"`
	// When disruptive work may start. If left out, at any time.
	// +optional
	Maintenance *Maintenance `json:"maintenance,omitempty"`
	// With Manual, a disruptive change waits until its plan is approved. Automatic if left out.
	// +optional
	Approval Approval `json:"approval,omitempty"`
	// The version or SHA-256 of the node agent. Empty means the agent that is
	// applied, else the server's own.
	// +kubebuilder:validation:MaxLength=128
	// +optional
	AgentVersion string `json:"agentVersion,omitempty"`
	// Stops all changes to the cluster and its machines, deletion included.
	// +optional
	Paused bool `json:"paused,omitempty"`
	// Refuses the deletion of this Cluster and of its namespace.
	// +optional
	DeletionProtection bool `json:"deletionProtection,omitempty"`
	// What deleting this Cluster does: Delete destroys the cluster, Orphan lets it run on.
	// If left out, it is Orphan for a cluster that its engine's config adopts with adopt: true, and else Delete.
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
}

// Machines lists how the spec's machines are made, the control plane's first.
func (s *ClusterSpec) Machines() (configs []MachineConfig) {
	for _, pool := range []*ControlPlanePool{s.ControlPlane, s.Etcd} {
		if pool != nil {
			configs = append(configs, pool.Machine)
		}
	}
	for _, pool := range s.Pools {
		configs = append(configs, pool.Machine)
	}
	return configs
}

// DeletionPolicy says what happens to a cluster when its Cluster is deleted.
//
// +kubebuilder:validation:Enum=Delete;Orphan
type DeletionPolicy string

// The deletion policies.
const (
	DeletionPolicyDelete DeletionPolicy = "Delete"
	DeletionPolicyOrphan DeletionPolicy = "Orphan"
)

// Engine selects and configures an engine driver.
type Engine struct {
	// The driver's name: native, imported, local, simulated or that of a Driver.
	// +kubebuilder:default=native
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the engine driver cannot change; create a new Cluster"
	// +optional
	Driver string `json:"driver,omitempty"`
	// The driver's own settings, checked against its schema.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Config *runtime.RawExtension `json:"config,omitempty"`
	// A Secret in this namespace with the driver's credentials. Its type is
	// slipway.dev/kubeconfig for the imported driver, else slipway.dev/credential.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CredentialSecret string `json:"credentialSecret,omitempty"`
}

// Components holds extra settings for each program of a cluster.
type Components struct {
	// kube-apiserver.
	// +optional
	APIServer Component `json:"apiServer,omitzero"`
	// kube-controller-manager.
	// +optional
	ControllerManager Component `json:"controllerManager,omitzero"`
	// kube-scheduler.
	// +optional
	Scheduler Component `json:"scheduler,omitzero"`
	// etcd.
	// +optional
	Etcd Component `json:"etcd,omitzero"`
	// The kubelet of every machine.
	// +optional
	Kubelet Component `json:"kubelet,omitzero"`
	// kube-proxy.
	// +optional
	KubeProxy Component `json:"kubeProxy,omitzero"`
	// containerd.
	// +optional
	Containerd Component `json:"containerd,omitzero"`
	// The cluster's DNS server, CoreDNS.
	// +optional
	DNS Component `json:"dns,omitzero"`
	// runc, which containerd starts containers with.
	// +optional
	Runc Helper `json:"runc,omitzero"`
}

// Component holds extra settings for one program.
type Component struct {
	// Command-line flags by name, without leading dashes. They replace Slipway's
	// own flags of the same name.
	// +kubebuilder:validation:MaxProperties=256
	// +optional
	Args map[string]string `json:"args,omitempty"`
	// Flags that are given several times. They too replace Slipway's own of the same name.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	// +optional
	RepeatedArgs []RepeatedArg `json:"repeatedArgs,omitempty"`
	// Names of flags to leave out that Slipway would give, or, in a pool, that spec.components gives.
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	// +optional
	RemoveArgs []string `json:"removeArgs,omitempty"`
	// Environment variables. They replace Slipway's own of the same name.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Env []EnvVar `json:"env,omitempty"`
	// Only for the kubelet, in YAML, and containerd, in TOML: a part of its configuration file, which is merged
	// into Slipway's. Mappings merge, other values replace, and null removes.
	// +kubebuilder:validation:MaxLength=65536
	// +optional
	ConfigPatch string `json:"configPatch,omitempty"`
	// A build to run in place of the release's.
	// +optional
	Pin *Pin `json:"pin,omitempty"`
	// Only for kubeProxy and dns in spec.components: does not run it, so that you can bring your own.
	// +optional
	Disabled bool `json:"disabled,omitempty"`
}

// Endpoint says where clients reach a cluster's API server.
type Endpoint struct {
	// The DNS name or IP address of your own load balancer, or an address that floats among the control-plane machines.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Host string `json:"host,omitempty"`
	// The port at that host; 6443 if left out.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	// +optional
	Port int32 `json:"port,omitempty"`
	// More names and addresses for the API server's certificate.
	// +listType=set
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:MaxLength=253
	// +optional
	ExtraSANs []string `json:"extraSANs,omitempty"`
}

// NetworkPlugin says who provides the pod network.
//
// +kubebuilder:validation:Enum=builtin;none
type NetworkPlugin string

// The network plugins.
const (
	NetworkBuiltin NetworkPlugin = "builtin"
	NetworkNone    NetworkPlugin = "none"
)

// Network describes a cluster's own address ranges.
type Network struct {
	// builtin is a VXLAN network kept by the node agents; with none you bring your own CNI plugin.
	// +kubebuilder:default=builtin
	// +optional
	Plugin NetworkPlugin `json:"plugin,omitempty"`
	// The ranges that pods get their addresses from, at most one per IP family.
	// +kubebuilder:default={"10.42.0.0/16"}
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=2
	// +kubebuilder:validation:items:MaxLength=43
	// +optional
	PodCIDRs []string `json:"podCIDRs,omitempty"`
	// The ranges that Services get their addresses from, at most one per IP family.
	// +kubebuilder:default={"10.43.0.0/16"}
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=2
	// +kubebuilder:validation:items:MaxLength=43
	// +optional
	ServiceCIDRs []string `json:"serviceCIDRs,omitempty"`
	// The DNS domain of Services.
	// +kubebuilder:default=cluster.local
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Domain string `json:"domain,omitempty"`
}

// Registry says how nodes pull from one image registry.
type Registry struct {
	// The registry as image names have it, such as registry.example.com:5000. A
	// path may follow; it is put before the names of system images.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Host string `json:"host"`
	// URLs to try, in order, before the registry itself.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=2048
	// +optional
	Mirrors []string `json:"mirrors,omitempty"`
	// A Secret of type slipway.dev/registry in this namespace, with the keys username and password.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CredentialSecret string `json:"credentialSecret,omitempty"`
	// PEM certificates of the authorities to trust for this registry and its mirrors.
	// +kubebuilder:validation:MaxLength=65536
	// +optional
	CACert string `json:"caCert,omitempty"`
	// Speaks HTTP without TLS to the registry.
	// +optional
	PlainHTTP bool `json:"plainHTTP,omitempty"`
}

// Addon is a set of Kubernetes objects kept applied in a cluster.
//
// +kubebuilder:validation:XValidation:rule="[has(self.manifest), has(self.secret), has(self.chart)].exists_one(given, given)",message="give either manifest or secret, or a chart"
type Addon struct {
	// The addon's name, unique in the cluster.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// The objects, as YAML documents.
	// +optional
	Manifest string `json:"manifest,omitempty"`
	// A Secret of type slipway.dev/addon in this namespace whose values, in the
	// order of their keys, are the manifest. Use it for objects that hold credentials.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Secret string `json:"secret,omitempty"`
	// A Helm chart that yields the objects.
	// +optional
	Chart *Chart `json:"chart,omitempty"`
}
