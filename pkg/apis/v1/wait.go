package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionNeedsAttention is True while one of a Cluster's waits needs action from a user.
const ConditionNeedsAttention = "NeedsAttention"

// Wait is something that a cluster is waiting for, or that is wrong with it.
type Wait struct {
	// The kind of cause, as one word in UpperCamelCase.
	Reason string `json:"reason"`
	// The cause.
	Message string `json:"message"`
	// The Machine that it is about, if any.
	// +optional
	Machine string `json:"machine,omitempty"`
	// The add-on that it is about, if any.
	// +optional
	Addon string `json:"addon,omitempty"`
	// When the wait began or, if that is unknown, when Slipway first observed it.
	// +optional
	Since *metav1.Time `json:"since,omitempty"`
	// When the failed step will be retried.
	// +optional
	NextRetry *metav1.Time `json:"nextRetry,omitempty"`
	// Whether a user must act.
	// +optional
	NeedsAttention bool `json:"needsAttention,omitempty"`
	// What to do, or what Slipway is doing about it.
	// +optional
	Remedy string `json:"remedy,omitempty"`
	// The command that carries out the remedy, if there is one.
	// +optional
	Command string `json:"command,omitempty"`
}
