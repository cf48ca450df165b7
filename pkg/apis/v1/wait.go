package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionNeedsAttention is True while one of a Cluster's waits needs a person.
const ConditionNeedsAttention = "NeedsAttention"

// Wait is something that a cluster waits for, or that is wrong with it.
type Wait struct {
	// The kind of cause, as one word in UpperCamelCase.
	Reason string `json:"reason"`
	// The cause.
	Message string `json:"message"`
	// The Machine that it is about, if any.
	// +optional
	Machine string `json:"machine,omitempty"`
	// When it began, or else when Slipway first saw it.
	// +optional
	Since *metav1.Time `json:"since,omitempty"`
	// When what has failed is tried again.
	// +optional
	NextRetry *metav1.Time `json:"nextRetry,omitempty"`
	// Whether a person must act.
	// +optional
	NeedsAttention bool `json:"needsAttention,omitempty"`
	// What to do, or what Slipway is doing about it.
	// +optional
	Remedy string `json:"remedy,omitempty"`
	// The command that carries out the remedy, if there is one.
	// +optional
	Command string `json:"command,omitempty"`
}
