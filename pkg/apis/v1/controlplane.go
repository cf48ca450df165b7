package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ControlPlane manages a cluster's control plane or etcd Machines, and replaces them one at a time.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.selector
// +kubebuilder:printcolumn:name=Cluster,type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name=Desired,type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name=Current,type=integer,JSONPath=`.status.replicas`
// +kubebuilder:printcolumn:name=Ready,type=integer,JSONPath=`.status.readyReplicas`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type ControlPlane struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The desired state of the control plane.
	Spec ControlPlaneSpec `json:"spec"`
	// The most recently observed state of the control plane.
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status ControlPlaneStatus `json:"status,omitzero"`
}

// ControlPlaneList is a list of ControlPlanes.
//
// +kubebuilder:object:root=true
type ControlPlaneList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ControlPlane `json:"items"`
}

// ControlPlaneSpec is the desired state of a control plane.
type ControlPlaneSpec struct {
	// The Cluster, in this namespace, that the machines join.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot move to another cluster"
	ClusterName string `json:"clusterName"`
	// The number of machines. It must be odd, so that etcd has a clear majority.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	// +kubebuilder:validation:XValidation:rule="self % 2 == 1",message="must be odd: an even number of etcd members tolerates no more failures than the odd number below it"
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`
	// The template for the Machines. Its roles must include etcd or controlplane.
	// +kubebuilder:validation:XValidation:rule="self.spec.roles.exists(r, r != 'worker')",message="spec.roles must include etcd or controlplane"
	Template MachineTemplate `json:"template"`
	// Configures remediation, which replaces machines that stay unhealthy.
	// +optional
	HealthCheck *HealthCheck `json:"healthCheck,omitempty"`
}

// ControlPlaneStatus is the most recently observed state of a control plane.
type ControlPlaneStatus struct {
	// The generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Selects the control plane's Machines, for the scale subresource.
	// +optional
	Selector string `json:"selector,omitempty"`
	// Machines that exist and are not being deleted.
	// +optional
	Replicas int32 `json:"replicas"`
	// Machines created from the current template.
	// +optional
	UpdatedReplicas int32 `json:"updatedReplicas"`
	// Machines that are healthy members.
	// +optional
	ReadyReplicas int32 `json:"readyReplicas"`
	// The oldest Kubernetes version among the machines.
	// +optional
	Version string `json:"version,omitempty"`
	// The health of each machine.
	// +listType=map
	// +listMapKey=name
	// +optional
	Members []MemberStatus `json:"members,omitempty"`
	// The machines that are due to be deleted or replaced, but are kept because their nodes hold PersistentVolumes.
	// +listType=atomic
	// +optional
	HeldMachines []string `json:"heldMachines,omitempty"`
	// The Ready condition, whose message says what the control plane is waiting for.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
