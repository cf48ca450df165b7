package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Approval says whether disruptive work needs a user's approval.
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
	// The time zone of the windows, such as Europe/Berlin. Defaults to UTC.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	TimeZone string `json:"timeZone,omitempty"`
	// The windows in which disruptive work may start on a node.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	Windows []Window `json:"windows"`
}

// Window is a maintenance window that recurs every week.
type Window struct {
	// The days on which it starts. Defaults to every day.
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
	// How long the nodes' certificates and the kubeconfig are valid. They are renewed after two thirds of that time. Defaults to 8760h.
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:Type=string
	// +optional
	CertificateLifetime *metav1.Duration `json:"certificateLifetime,omitempty"`
	// A Secret of type slipway.dev/ca in this namespace, with your intermediate CA in the keys tls.crt and tls.key. Clients that trust your
	// root CA then trust the API server. The private key is never sent to a node, and other certificates that this CA signs grant no access to
	// the cluster.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CASecret string `json:"caSecret,omitempty"`
}

// Plan lists the actions that a change to a cluster requires.
type Plan struct {
	// Identifies the change. To approve it, set the annotation slipway.dev/approved-plan to this value.
	Hash string `json:"hash"`
	// What the change is waiting for, if it is on hold.
	// +optional
	Held string `json:"held,omitempty"`
	// The actions, in order. A status lists at most 100, and the last may summarize the rest.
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
	// VerbKeep leaves an object in the cluster although it was removed from the add-ons.
	VerbKeep Verb = "Keep"
	// VerbUnguard removes or weakens a guard, such as approval or deletion protection.
	VerbUnguard Verb = "Unguard"
)

// Action is one step of a Plan.
type Action struct {
	// One of Create, Update, Check, Snapshot, Drain, Restart, Replace, Delete, Keep and Unguard.
	Verb Verb `json:"verb"`
	// The object of the action, as kind/name.
	Target string `json:"target"`
	// How many machines are created.
	// +optional
	Count int32 `json:"count,omitempty"`
	// The processes that restart.
	// +listType=atomic
	// +optional
	Processes []string `json:"processes,omitempty"`
	// Why the action is needed.
	Reason string `json:"reason"`
	// Whether it interrupts or destroys something.
	// +optional
	Disruptive bool `json:"disruptive,omitempty"`
}
