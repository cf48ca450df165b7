package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ControlPlane keeps a cluster's control-plane or etcd Machines, and replaces them one at a time.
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

	// The control plane as it should be.
	Spec ControlPlaneSpec `json:"spec"`
	// The control plane as it was last seen.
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

// ControlPlaneSpec is a control plane as it should be.
type ControlPlaneSpec struct {
	// The Cluster, in this namespace, that the machines join.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot move to another cluster"
	ClusterName string `json:"clusterName"`
	// How many machines there are: an odd number, so that etcd has a clear majority.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	// +kubebuilder:validation:XValidation:rule="self % 2 == 1",message="must be odd: an even number of members survives no more failures than one fewer"
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`
	// The Machines to make. Their roles must include etcd or controlplane.
	// +kubebuilder:validation:XValidation:rule="self.spec.roles.exists(r, r != 'worker')",message="spec.roles must include etcd or controlplane"
	Template MachineTemplate `json:"template"`
	// Replaces machines that stay unhealthy.
	// +optional
	HealthCheck *HealthCheck `json:"healthCheck,omitempty"`
}

// ControlPlaneStatus is a control plane as it was last seen.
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
	// Machines made from the present template.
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
	// The machines that would be deleted or replaced now, but for the PersistentVolumes on their nodes.
	// +listType=atomic
	// +optional
	HeldMachines []string `json:"heldMachines,omitempty"`
	// Ready, which says what the control plane waits for.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
