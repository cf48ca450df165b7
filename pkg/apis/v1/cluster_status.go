package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ClusterPhase sums up a Cluster's conditions in one word.
type ClusterPhase string

// The phases of a Cluster.
const (
	ClusterPending      ClusterPhase = "Pending"
	ClusterProvisioning ClusterPhase = "Provisioning"
	ClusterUpdating     ClusterPhase = "Updating"
	ClusterReady        ClusterPhase = "Ready"
	ClusterDegraded     ClusterPhase = "Degraded"
	ClusterFailed       ClusterPhase = "Failed"
	ClusterPaused       ClusterPhase = "Paused"
	ClusterDeleting     ClusterPhase = "Deleting"
)

// The conditions of a Cluster. Other kinds have ConditionReady too.
const (
	// ConditionPending is True while a new cluster waits for what its creation needs.
	ConditionPending = "Pending"
	// ConditionProvisioned is True once the cluster has been created.
	ConditionProvisioned = "Provisioned"
	// ConditionUpdated is True while the spec and the Machines are what was applied.
	ConditionUpdated = "Updated"
	// ConditionWaiting is True while Slipway waits for something, which the message names.
	ConditionWaiting = "Waiting"
	// ConditionReady is True while the object is healthy.
	ConditionReady = "Ready"
	// ConditionReconciling is there, and True, while the spec is not known to be carried out and has not failed.
	ConditionReconciling = "Reconciling"
	// ConditionStalled is there, and True, while the spec has failed.
	ConditionStalled = "Stalled"
)

// ClusterStatus is a cluster as it was last seen.
type ClusterStatus struct {
	// One of Pending, Provisioning, Updating, Ready, Degraded, Failed, Paused and Deleting.
	// +optional
	Phase ClusterPhase `json:"phase,omitempty"`
	// Why the cluster is in that phase.
	// +optional
	Message string `json:"message,omitempty"`
	// The generation of the spec that this status describes, or 0 until the server has seen one.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// The engine driver that made the cluster.
	// +optional
	Driver string `json:"driver,omitempty"`
	// The Kubernetes version that runs.
	// +optional
	Version string `json:"version,omitempty"`
	// The URL of the API server.
	// +optional
	APIEndpoint string `json:"apiEndpoint,omitempty"`
	// The PEM certificate of the authority that signs the API server's.
	// +optional
	CACert string `json:"caCert,omitempty"`
	// Identifies the configuration that was last applied in full.
	// +optional
	AppliedSpecHash string `json:"appliedSpecHash,omitempty"`
	// The configuration that failed, until one succeeds.
	// +optional
	Failure *Failure `json:"failure,omitempty"`
	// The change that is held for its approval or for a maintenance window.
	// +optional
	Plan *Plan `json:"plan,omitempty"`
	// The guards of the applied spec, while removing them from the spec is not enough to lift them.
	// +optional
	AppliedGuards *Guards `json:"appliedGuards,omitempty"`
	// The maintenance windows of the applied spec, while their removal needs approval.
	// +optional
	AppliedMaintenance *Maintenance `json:"appliedMaintenance,omitempty"`
	// Set while the cluster stays on the version of a restored snapshot, although spec.version names another.
	// +optional
	VersionHold *VersionHold `json:"versionHold,omitempty"`
	// The operation that has the cluster to itself.
	// +optional
	Operation OperationType `json:"operation,omitempty"`
	// When the first of the nodes' certificates, or the kubeconfig, ends.
	// +optional
	CertificatesExpire *metav1.Time `json:"certificatesExpire,omitempty"`
	// When the certificate authorities end.
	// +optional
	AuthoritiesExpire *metav1.Time `json:"authoritiesExpire,omitempty"`
	// When the newest snapshot of etcd was taken.
	// +optional
	LastSnapshot *metav1.Time `json:"lastSnapshot,omitempty"`
	// How many nodes are ready.
	// +optional
	Nodes *NodeCount `json:"nodes,omitempty"`
	// The machine drivers whose shared infrastructure for this cluster is ready.
	// +listType=set
	// +optional
	Infrastructure []string `json:"infrastructure,omitempty"`
	// The etcd and control-plane machines, and the workers that are waiting or failing.
	// +listType=map
	// +listMapKey=name
	// +optional
	Members []MemberStatus `json:"members,omitempty"`
	// What the cluster waits for, and what is wrong with it. The root cause is first.
	// +listType=atomic
	// +optional
	Waits []Wait `json:"waits,omitempty"`
	// Pending, Provisioned, Updated, Waiting, NeedsAttention and Ready, and while they hold, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Failure records a configuration that could not be applied.
type Failure struct {
	// Identifies the configuration.
	SpecHash string `json:"specHash"`
	// The kind of failure, in one word.
	Reason string `json:"reason"`
	// The driver's error, less any secret.
	Message string `json:"message"`
	// How often this configuration has failed in a row.
	Attempts int32 `json:"attempts"`
	// When it first failed.
	// +optional
	Since *metav1.Time `json:"since,omitempty"`
	// The program that is to blame, if one is.
	// +optional
	Process *FailedProcess `json:"process,omitempty"`
	// When it is tried again. Absent if only an edit can help.
	// +optional
	NextRetry *metav1.Time `json:"nextRetry,omitempty"`
}

// FailedProcess is a program on a machine, as it was when it failed.
type FailedProcess struct {
	// The Machine's name.
	Machine string `json:"machine"`
	// The program's name.
	Name string `json:"name"`
	// The last lines of its log, less any secret.
	// +optional
	Log string `json:"log,omitempty"`
}

// NodeCount counts a cluster's nodes.
type NodeCount struct {
	// Nodes that are Ready.
	Ready int32 `json:"ready"`
	// All nodes.
	Total int32 `json:"total"`
	// Both, as ready/total.
	Summary string `json:"summary"`
}

// MemberStatus is the engine's view of one Machine.
type MemberStatus struct {
	// The Machine's name.
	Name string `json:"name"`
	// Whether the machine runs the applied configuration.
	Joined bool `json:"joined"`
	// Whether everything that the machine's roles call for works.
	Healthy bool `json:"healthy"`
	// Whether it is being drained or restarted, or is under maintenance, during which it is not replaced for its health.
	// +optional
	Restarting bool `json:"restarting,omitempty"`
	// Whether a person has taken it out of service for maintenance.
	// +optional
	Maintenance bool `json:"maintenance,omitempty"`
	// The machine's place in etcd: Learner, Voter or Leader. Empty if it has none, or if etcd cannot be asked.
	// +optional
	Etcd EtcdRole `json:"etcd,omitempty"`
	// Since when etcd or a control-plane component has been down on this machine while it works on another. Remediation counts from it.
	// +optional
	FailedSince *metav1.Time `json:"failedSince,omitempty"`
	// What the machine waits for, or why it fails.
	// +optional
	Message string `json:"message,omitempty"`
	// When a machine that failed is tried again.
	// +optional
	NextRetry *metav1.Time `json:"nextRetry,omitempty"`
}

// EtcdRole is a machine's place in etcd.
type EtcdRole string

// The places in etcd. The leader is a voter too.
const (
	EtcdLearner EtcdRole = "Learner"
	EtcdVoter   EtcdRole = "Voter"
	EtcdLeader  EtcdRole = "Leader"
)
