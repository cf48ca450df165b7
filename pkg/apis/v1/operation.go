package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Operation asks for one thing to be done to a cluster, once. They run one at a time, oldest first, and a restore before all others.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=slipway
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Cluster,type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name=Type,type=string,JSONPath=`.spec.type`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`
type Operation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What is to be done.
	Spec OperationSpec `json:"spec"`
	// How far it has come.
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status OperationStatus `json:"status,omitzero"`
}

// OperationList is a list of Operations.
//
// +kubebuilder:object:root=true
type OperationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Operation `json:"items"`
}

// OperationType is what an Operation does.
//
// +kubebuilder:validation:Enum=Restore;Rotate;Maintain;Resume;Reboot
type OperationType string

// The types of Operation.
const (
	OperationRestore  OperationType = "Restore"
	OperationRotate   OperationType = "Rotate"
	OperationMaintain OperationType = "Maintain"
	OperationResume   OperationType = "Resume"
	OperationReboot   OperationType = "Reboot"
)

// Key is a kind of key that a cluster keeps until it is rotated.
//
// +kubebuilder:validation:Enum=Authorities;Encryption;ServiceAccount
type Key string

// The kinds of key.
const (
	KeyAuthorities    Key = "Authorities"
	KeyEncryption     Key = "Encryption"
	KeyServiceAccount Key = "ServiceAccount"
)

// OperationSpec says what is to be done.
//
// +kubebuilder:validation:XValidation:rule="(self.type == 'Restore') == has(self.snapshot)",message="a Restore needs snapshot, and no other type takes it"
// +kubebuilder:validation:XValidation:rule="(self.type in ['Maintain', 'Resume', 'Reboot']) == has(self.machine)",message="Maintain, Resume and Reboot need machine, and no other type takes it"
// +kubebuilder:validation:XValidation:rule="self.type == 'Rotate' || !has(self.keys) && !has(self.holdAfter)",message="only Rotate takes keys and holdAfter"
// +kubebuilder:validation:XValidation:rule="self.clusterName == oldSelf.clusterName && self.type == oldSelf.type && (!has(self.snapshot) || self.snapshot == oldSelf.snapshot) && (!has(self.machine) || self.machine == oldSelf.machine)",message="what is to be done cannot change; create another Operation"
type OperationSpec struct {
	// The Cluster, in this namespace.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=32
	ClusterName string `json:"clusterName"`
	// What is to be done.
	Type OperationType `json:"type"`
	// The name of the snapshot to restore, on one of the cluster's machines or in its bucket.
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:Pattern=`^[a-z0-9][-.a-z0-9]*$`
	// +optional
	Snapshot string `json:"snapshot,omitempty"`
	// A Secret of type slipway.dev/snapshot-key with the key of that snapshot, if the cluster has another by now.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	KeySecret string `json:"keySecret,omitempty"`
	// The Machine to drain, resume or reboot.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Machine string `json:"machine,omitempty"`
	// The keys to rotate. The nodes' certificates and the kubeconfig are always renewed.
	// +listType=set
	// +optional
	Keys []Key `json:"keys,omitempty"`
	// Holds a rotation of keys after a phase, until this is changed: Trust has old and new keys trusted, and Reissue has the new in use.
	// +kubebuilder:validation:Enum=Trust;Reissue
	// +optional
	HoldAfter string `json:"holdAfter,omitempty"`
}

// OperationPhase sums up how far an Operation has come.
type OperationPhase string

// The phases of an Operation. The last two are final.
const (
	OperationPending   OperationPhase = "Pending"
	OperationRunning   OperationPhase = "Running"
	OperationHeld      OperationPhase = "Held"
	OperationSucceeded OperationPhase = "Succeeded"
	OperationFailed    OperationPhase = "Failed"
)

// Final reports whether nothing more will be done.
func (p OperationPhase) Final() bool { return p == OperationSucceeded || p == OperationFailed }

// OperationStatus says how far an Operation has come.
type OperationStatus struct {
	// One of Pending, Running, Held, Succeeded and Failed.
	// +optional
	Phase OperationPhase `json:"phase,omitempty"`
	// The generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// What it waits for, or why it has failed.
	// +optional
	Message string `json:"message,omitempty"`
}

// RetryingAfter starts the message of an Operation or an EtcdSnapshot whose last step failed and is tried again.
const RetryingAfter = "trying again after: "

// ReasonRestored is the failure of a spec whose version is not that of the snapshot which was restored.
const ReasonRestored = "Restored"
