package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// MachineSet maintains a number of identical Machines.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.selector
// +kubebuilder:printcolumn:name=Cluster,type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name=Desired,type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name=Current,type=integer,JSONPath=`.status.replicas`
// +kubebuilder:printcolumn:name=Ready,type=integer,JSONPath=`.status.readyReplicas`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type MachineSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The desired state of the set.
	Spec MachineSetSpec `json:"spec"`
	// The most recently observed state of the set.
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status MachineSetStatus `json:"status,omitzero"`
}

// MachineSetList is a list of MachineSets.
//
// +kubebuilder:object:root=true
type MachineSetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MachineSet `json:"items"`
}

// MachineSetSpec is the desired state of a set.
type MachineSetSpec struct {
	// The Cluster, in this namespace, that the machines join.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot move to another cluster"
	ClusterName string `json:"clusterName"`
	// The number of machines.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=5000
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`
	// Selects the set's Machines. It must match the template; an empty one matches nothing.
	Selector metav1.LabelSelector `json:"selector"`
	// The template for the Machines.
	Template MachineTemplate `json:"template"`
	// How long a node must be Ready before it counts as available.
	// +kubebuilder:validation:Minimum=0
	// +optional
	MinReadySeconds int32 `json:"minReadySeconds,omitempty"`
	// Which machines are deleted first when the set is scaled down. Defaults to Newest.
	// +optional
	DeletePolicy DeletePolicy `json:"deletePolicy,omitempty"`
}

// MachineSetStatus is the most recently observed state of a set.
type MachineSetStatus struct {
	// The generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// The selector as text, for the scale subresource.
	// +optional
	Selector string `json:"selector,omitempty"`
	// Machines that exist and are not being deleted.
	// +optional
	Replicas int32 `json:"replicas"`
	// Machines whose Node is Ready.
	// +optional
	ReadyReplicas int32 `json:"readyReplicas"`
	// Machines whose Node has been Ready for minReadySeconds.
	// +optional
	AvailableReplicas int32 `json:"availableReplicas"`
	// The Ready condition, whose message says what the set is waiting for.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
