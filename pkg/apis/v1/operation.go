package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Operation requests a one-time action on a cluster. Operations run one at a time, oldest first, except that a restore runs before all
// others.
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

	// The requested action.
	Spec OperationSpec `json:"spec"`
	// The operation's progress.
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

// OperationSpec describes the requested action.
//
// +kubebuilder:validation:XValidation:rule="(self.type == 'Restore') == has(self.snapshot)",message="a Restore needs snapshot, and no other type takes it"
// +kubebuilder:validation:XValidation:rule="(self.type in ['Maintain', 'Resume', 'Reboot']) == has(self.machine)",message="Maintain, Resume and Reboot need machine, and no other type takes it"
// +kubebuilder:validation:XValidation:rule="self.type == 'Rotate' || !has(self.keys) && !has(self.holdAfter)",message="only Rotate takes keys and holdAfter"
// +kubebuilder:validation:XValidation:rule="self.clusterName == oldSelf.clusterName && self.type == oldSelf.type && (!has(self.snapshot) || self.snapshot == oldSelf.snapshot) && (!has(self.machine) || self.machine == oldSelf.machine)",message="the requested action cannot change; create another Operation"
type OperationSpec struct {
	// The Cluster, in this namespace.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=32
	ClusterName string `json:"clusterName"`
	// The action to perform.
	Type OperationType `json:"type"`
	// The name of the snapshot to restore, on one of the cluster's machines or in its bucket.
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:Pattern=`^[a-z0-9][-.a-z0-9]*$`
	// +optional
	Snapshot string `json:"snapshot,omitempty"`
	// A Secret of type slipway.dev/snapshot-key with that snapshot's encryption key, if the cluster now uses a different key.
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
	// Pauses a key rotation after a phase, until this field is changed. After Trust, both the old and the new keys are trusted. After Reissue,
	// the new keys are in use.
	// +kubebuilder:validation:Enum=Trust;Reissue
	// +optional
	HoldAfter string `json:"holdAfter,omitempty"`
}

// OperationPhase summarizes an Operation's progress.
type OperationPhase string

// The phases of an Operation. The last two are final.
const (
	OperationPending   OperationPhase = "Pending"
	OperationRunning   OperationPhase = "Running"
	OperationHeld      OperationPhase = "Held"
	OperationSucceeded OperationPhase = "Succeeded"
	OperationFailed    OperationPhase = "Failed"
)

// Final reports whether the Operation has finished.
func (p OperationPhase) Final() bool { return p == OperationSucceeded || p == OperationFailed }

// OperationStatus reports an Operation's progress.
type OperationStatus struct {
	// One of Pending, Running, Held, Succeeded and Failed.
	// +optional
	Phase OperationPhase `json:"phase,omitempty"`
	// The generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// What the operation is waiting for, or why it failed.
	// +optional
	Message string `json:"message,omitempty"`
}

// RetryingAfter is the prefix of the message of an Operation or an EtcdSnapshot whose last step failed and is being retried.
const RetryingAfter = "trying again after: "

// ReasonRestored is the failure reason of a spec whose version differs from that of the restored snapshot.
const ReasonRestored = "Restored"
