package v1

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Machine is one host of a cluster. Its Node has the same name. Whoever may
// edit it has root on that host.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Cluster,type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Maintenance,type=string,JSONPath=`.status.conditions[?(@.type=="Maintenance")].reason`
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=`.status.addresses[?(@.type=="InternalIP")].address`,priority=1
// +kubebuilder:printcolumn:name=ProviderID,type=string,JSONPath=`.spec.providerID`,priority=1
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63",message="a machine's name has at most 63 characters, because it is the host name"
// +kubebuilder:validation:XValidation:rule="has(self.spec.clusterName) && self.spec.clusterName.size() > 0",message="must name a Cluster",fieldPath=".spec.clusterName"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.spec.clusterName) || !has(self.spec.clusterName) || self.spec.clusterName == oldSelf.spec.clusterName",message="a Machine cannot move to another cluster",fieldPath=".spec.clusterName"
// +kubebuilder:validation:XValidation:rule="self.spec.driver == oldSelf.spec.driver",message="the driver cannot change; replace the Machine",fieldPath=".spec.driver"
// +kubebuilder:validation:XValidation:rule="self.spec.roles == oldSelf.spec.roles",message="roles cannot change; replace the Machine",fieldPath=".spec.roles"
type Machine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The machine as it should be.
	Spec MachineSpec `json:"spec"`
	// The machine as it was last seen.
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status MachineStatus `json:"status,omitzero"`
}

// MachineList is a list of Machines.
//
// +kubebuilder:object:root=true
type MachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Machine `json:"items"`
}

// Role is a job that a machine does in its cluster.
//
// +kubebuilder:validation:Enum=etcd;controlplane;worker
type Role string

// The roles.
const (
	RoleEtcd         Role = "etcd"
	RoleControlPlane Role = "controlplane"
	RoleWorker       Role = "worker"
)

// MachineSpec is a machine as it should be.
type MachineSpec struct {
	// The Cluster, in this namespace, that the machine joins. A template may leave it out.
	// +kubebuilder:validation:MaxLength=32
	// +optional
	ClusterName string `json:"clusterName,omitempty"`
	// What the machine runs.
	// +kubebuilder:default={worker}
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=3
	// +optional
	Roles []Role `json:"roles,omitempty"`

	MachineConfig `json:",inline"`
	NodeOptions   `json:",inline"`

	// The zone to make the instance in, if the driver has zones and config names none.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Zone string `json:"zone,omitempty"`
	// The driver's name for the instance. Slipway sets it.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	ProviderID string `json:"providerID,omitempty"`
	// Holds on the machine's deletion. Each lasts until its owner removes it.
	// +optional
	LifecycleHooks LifecycleHooks `json:"lifecycleHooks,omitzero"`
}

// HasRole reports whether the machine has a role.
func (s *MachineSpec) HasRole(role Role) bool { return slices.Contains(s.Roles, role) }

// MachineConfig selects and configures a machine driver.
type MachineConfig struct {
	// The driver's name: sandbox, docker, ssh, join, simulated or that of a Driver.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Driver string `json:"driver"`
	// The driver's own settings, checked against its schema.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Config *runtime.RawExtension `json:"config,omitempty"`
	// A Secret of type slipway.dev/credential in this namespace with the driver's credentials.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CredentialSecret string `json:"credentialSecret,omitempty"`
	// Files and commands that the machine gets once, before it joins.
	// +optional
	Bootstrap Bootstrap `json:"bootstrap,omitzero"`
}

// Bootstrap names cloud-config or Ignition for a machine.
type Bootstrap struct {
	// A Secret of type slipway.dev/bootstrap in this namespace, with the keys value and
	// format (cloud-config or ignition). Another name replaces the machines; new content reaches only new ones.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Secret string `json:"secret"`
	// How long one try may take. 3m if left out.
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:Type=string
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// NodeOptions are the settings of a machine that change in place.
type NodeOptions struct {
	// Labels kept on the Node. Labels of other owners are left alone.
	// +kubebuilder:validation:MaxProperties=128
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// Taints kept on the Node. Taints of other owners are left alone.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Taints []Taint `json:"taints,omitempty"`
	// How the Node is emptied before its machine goes.
	// +optional
	Drain Drain `json:"drain,omitzero"`
}

// Taint keeps pods that do not tolerate it off a Node.
type Taint struct {
	// The taint's key.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	Key string `json:"key"`
	// The taint's value.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Value string `json:"value,omitempty"`
	// What happens to pods that do not tolerate it.
	// +kubebuilder:validation:Enum=NoSchedule;PreferNoSchedule;NoExecute
	Effect corev1.TaintEffect `json:"effect"`
}

// Drain says how a Node is emptied.
type Drain struct {
	// How long to wait for pods to leave before going on regardless. If left out there is no limit.
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:Type=string
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// LifecycleHooks hold a Machine's deletion at two points.
type LifecycleHooks struct {
	// Holds before the Node is drained.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=32
	// +optional
	PreDrain []LifecycleHook `json:"preDrain,omitempty"`
	// Holds after the drain, before the instance is deleted.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=32
	// +optional
	PreTerminate []LifecycleHook `json:"preTerminate,omitempty"`
}

// LifecycleHook is one hold on a Machine's deletion.
type LifecycleHook struct {
	// What the hold is for.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	Name string `json:"name"`
	// Who removes it.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Owner string `json:"owner"`
}

// MachinePhase sums up a Machine's conditions in one word.
type MachinePhase string

// The phases of a Machine.
const (
	MachineProvisioning MachinePhase = "Provisioning"
	MachineProvisioned  MachinePhase = "Provisioned"
	MachineRunning      MachinePhase = "Running"
	MachineDeleting     MachinePhase = "Deleting"
	MachineFailed       MachinePhase = "Failed"
)

// The conditions of a Machine, beside ConditionReady.
const (
	// ConditionInstanceExists is Unknown while the driver cannot say.
	ConditionInstanceExists = "InstanceExists"
	// ConditionNodeReady mirrors the Node, and is Unknown while the cluster cannot be seen.
	ConditionNodeReady = "NodeReady"
	// ConditionDrainable is False while a preDrain hook, local volumes or deletionProtection hold the deletion.
	ConditionDrainable = "Drainable"
	// ConditionDrained is True once a deleting Machine's drain is over or was not needed.
	ConditionDrained = "Drained"
	// ConditionTerminable is False while a preTerminate hook or local volumes hold the deletion.
	ConditionTerminable = "Terminable"
	// ConditionMaintenance is there, and True, while the Node is in maintenance, until someone resumes it.
	ConditionMaintenance = "Maintenance"
)

// Reasons in a Machine's status that others act on.
const (
	// ReasonInstanceMissing means that the provider has confirmed that a provisioned instance is gone.
	ReasonInstanceMissing = "InstanceMissing"
	// ReasonInvalidConfiguration means that only an edit can help.
	ReasonInvalidConfiguration = "InvalidConfiguration"
	// ReasonError means that a step has failed and will be tried again.
	ReasonError = "Error"
	// ReasonNoNetworkPlugin means that a Node lacks only the network plugin that its cluster's owner is to install.
	ReasonNoNetworkPlugin = "NoNetworkPlugin"
)

// MachineStatus is a machine as it was last seen.
type MachineStatus struct {
	// One of Provisioning, Provisioned, Running, Deleting and Failed.
	// +optional
	Phase MachinePhase `json:"phase,omitempty"`
	// The generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// The instance's addresses.
	// +listType=atomic
	// +optional
	Addresses []Address `json:"addresses,omitempty"`
	// The instance's state in the driver's own word.
	// +optional
	InstanceState string `json:"instanceState,omitempty"`
	// The Node, once it has registered.
	// +optional
	NodeRef *NodeRef `json:"nodeRef,omitempty"`
	// The version of the Node's kubelet.
	// +optional
	Version string `json:"version,omitempty"`
	// The versions of the programs that it runs.
	// +optional
	Versions MachineVersions `json:"versions,omitzero"`
	// What is lost when the machine is deleted, as last seen.
	// +optional
	LocalData LocalData `json:"localData,omitzero"`
	// Why the machine has Failed, in one word.
	// +optional
	FailureReason string `json:"failureReason,omitempty"`
	// Why the machine has Failed.
	// +optional
	FailureMessage string `json:"failureMessage,omitempty"`
	// Ready, InstanceExists and NodeReady; InstanceStopped if someone has stopped it; during deletion also Drainable, Drained and Terminable.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Address is one address of an instance.
type Address struct {
	// InternalIP, ExternalIP, InternalDNS, ExternalDNS or Hostname.
	Type corev1.NodeAddressType `json:"type"`
	// The address.
	Address string `json:"address"`
}

// NodeRef names a Node in a machine's cluster.
type NodeRef struct {
	// Always Node.
	Kind string `json:"kind"`
	// The Node's name.
	Name string `json:"name"`
}

// MachineTemplate describes the Machines that a set makes.
type MachineTemplate struct {
	// Labels and annotations for the Machines.
	// +optional
	Metadata TemplateMetadata `json:"metadata,omitzero"`
	// The Machines' spec.
	Spec MachineSpec `json:"spec"`
}

// TemplateMetadata is the part of an object's metadata that a template sets.
type TemplateMetadata struct {
	// Labels for each object.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations for each object.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
}
