package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Approval says who lets disruptive work start.
//
// +kubebuilder:validation:Enum=Automatic;Manual
type Approval string

// The kinds of approval.
const (
	ApprovalAutomatic Approval = "Automatic"
	ApprovalManual    Approval = "Manual"
)

// Maintenance says when disruptive work may start.
type Maintenance struct {
	// The time zone of the windows, such as Europe/Berlin. UTC if left out.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	TimeZone string `json:"timeZone,omitempty"`
	// The times at which a node may be taken up.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	Windows []Window `json:"windows"`
}

// Window is a time that comes every week.
type Window struct {
	// The days on which it starts. Every day if left out.
	// +listType=set
	// +kubebuilder:validation:items:Enum=Mon;Tue;Wed;Thu;Fri;Sat;Sun
	// +optional
	Days []string `json:"days,omitempty"`
	// The time of day at which it starts, as in "02:30".
	// +kubebuilder:validation:Pattern=`^([01]?[0-9]|2[0-3]):[0-5][0-9]$`
	Start string `json:"start"`
	// How long it lasts, up to a week.
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:Type=string
	Duration metav1.Duration `json:"duration"`
}

// PKI holds the settings of a cluster's certificates.
type PKI struct {
	// How long the nodes' certificates and the kubeconfig are valid. They are renewed after two thirds of it. 8760h if left out.
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:Type=string
	// +optional
	CertificateLifetime *metav1.Duration `json:"certificateLifetime,omitempty"`
	// A Secret of type slipway.dev/ca in this namespace, with your intermediate authority in the keys tls.crt and tls.key.
	// Whoever trusts your root then trusts the API server. The key reaches no node, and what else it signs admits nobody.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CASecret string `json:"caSecret,omitempty"`
}

// Plan is what a change to a cluster takes.
type Plan struct {
	// Identifies the change. The annotation slipway.dev/approved-plan approves it by this.
	Hash string `json:"hash"`
	// What it is held for, if it is.
	// +optional
	Held string `json:"held,omitempty"`
	// The actions, in order. A status has at most a hundred, the last of which may sum up the rest.
	// +listType=atomic
	// +optional
	Actions []Action `json:"actions,omitempty"`
}

// Verb is what an Action does.
type Verb string

// The verbs.
const (
	VerbCreate   Verb = "Create"
	VerbUpdate   Verb = "Update"
	VerbCheck    Verb = "Check"
	VerbSnapshot Verb = "Snapshot"
	VerbDrain    Verb = "Drain"
	VerbRestart  Verb = "Restart"
	VerbReplace  Verb = "Replace"
	VerbDelete   Verb = "Delete"
	// VerbKeep leaves in the cluster an object that has left the add-ons.
	VerbKeep Verb = "Keep"
	// VerbUnguard removes or weakens a guard, such as approval or deletion protection.
	VerbUnguard Verb = "Unguard"
)

// Action is one step of a Plan.
type Action struct {
	// One of Create, Update, Check, Snapshot, Drain, Restart, Replace, Delete, Keep and Unguard.
	Verb Verb `json:"verb"`
	// What it is done to, as kind/name.
	Target string `json:"target"`
	// How many machines are created.
	// +optional
	Count int32 `json:"count,omitempty"`
	// The processes that restart.
	// +listType=atomic
	// +optional
	Processes []string `json:"processes,omitempty"`
	// Why it is done.
	Reason string `json:"reason"`
	// Whether it interrupts or destroys something.
	// +optional
	Disruptive bool `json:"disruptive,omitempty"`
}
