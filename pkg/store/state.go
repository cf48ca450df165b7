// Package store keeps each cluster's state in Secrets: the applied spec, the attempted spec,
// and the engine's own state, which includes the PKI.
package store

import (
	"encoding/json"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// FormatVersion is the version of the stored format. A newer one is refused.
const FormatVersion = 1

// State is everything that is stored for one cluster.
type State struct {
	// ClusterID and ClusterUID say whose state this is. Only the first survives a move or a restore.
	ClusterID  string `json:"clusterID"`
	ClusterUID string `json:"clusterUID,omitempty"`
	// Salt keys the hashes that appear in status, which would otherwise let a reader test guesses at a password.
	Salt []byte `json:"salt"`
	// Epoch rises when the management state is moved or restored.
	Epoch int64 `json:"epoch"`

	// Driver is the engine, from the first time that it is called.
	Driver string `json:"driver,omitempty"`
	// Exists is true once Create has finished or has found the cluster there.
	Exists bool `json:"exists,omitempty"`
	// Initialized is true once the cluster has held data.
	Initialized bool `json:"initialized,omitempty"`
	// Settled is true once the cluster has been healthy with nothing left to wait for.
	Settled bool `json:"settled,omitempty"`

	// Applied is the spec that was last applied in full.
	Applied *Spec `json:"applied,omitempty"`
	// Attempt is a spec that the engine has been given and has not finished.
	Attempt *Spec `json:"attempt,omitempty"`
	// Failure describes the last spec that failed. It is kept until a spec succeeds.
	Failure *Failure `json:"failure,omitempty"`

	// Approvals counts the approved plans that were carried out, so that no approval can be used twice.
	Approvals int `json:"approvals,omitempty"`
	// Approved is true while an approved plan is being carried out.
	Approved bool `json:"approved,omitempty"`
	// Guards are those of the applied spec.
	Guards *Guards `json:"guards,omitempty"`
	// LiftedGuards describes the guards that the approved plan has lifted. The plan's hash covers them until it is carried out.
	LiftedGuards []string `json:"liftedGuards,omitempty"`
	// Retries counts how often a person has cleared a failure with `slipway retry`.
	Retries int64 `json:"retries,omitempty"`
	// Busy is the operation that the engine is in the middle of.
	Busy v1.OperationType `json:"busy,omitempty"`
	// OperationFailure describes the last step of an operation that failed.
	OperationFailure *Failure `json:"operationFailure,omitempty"`
	// Restored is how the first release marked the end of a restore. It becomes a VersionHold.
	Restored bool `json:"restored,omitempty"`
	// VersionHold is set while the cluster stays on the version of a restored snapshot.
	VersionHold *v1.VersionHold `json:"versionHold,omitempty"`
	// Written is the Cluster's spec as it was when it was last applied in full, for an engine that puts it into snapshots.
	Written *v1.ClusterSpec `json:"written,omitempty"`
	// SnapshotKeys are all the keys that the cluster's snapshots have been encrypted with, oldest first.
	SnapshotKeys []string `json:"snapshotKeys,omitempty"`
	// HadBucket is true if snapshots may have been uploaded, so that their keys must outlive the Cluster.
	HadBucket bool `json:"hadBucket,omitempty"`
	// FinalSnapshot names the snapshot that was taken for the Cluster's deletion, once it is in the bucket.
	FinalSnapshot string `json:"finalSnapshot,omitempty"`
	// NodeVersion is the version that a new worker gets.
	NodeVersion string `json:"nodeVersion,omitempty"`
	// Membership identifies the members that were last applied in full.
	Membership string `json:"membership,omitempty"`
	// MembershipFailure is the record of a change of members that failed as a whole.
	MembershipFailure *Failure `json:"membershipFailure,omitempty"`
	// Members are the Machines that the engine has been given, by name.
	Members map[string]Member `json:"members,omitempty"`

	// Infrastructure is what machine drivers have been asked for, by driver.
	Infrastructure map[string]Infrastructure `json:"infrastructure,omitempty"`
	// LoadBalancer names the driver whose infrastructure gives the endpoint.
	LoadBalancer string `json:"loadBalancer,omitempty"`

	// Addons is nil for a cluster that has never had add-ons.
	Addons *Addons `json:"addons,omitempty"`

	// Engine is the engine's own state.
	Engine json.RawMessage `json:"engine,omitempty"`
	Access *Access         `json:"access,omitempty"`
}

// Spec is a Cluster's spec, resolved.
type Spec struct {
	Hash   string                `json:"hash"`
	Config drivers.Configuration `json:"config"`
	// Target is the version that the spec asks for, if the configuration's version is only a step of the upgrade to it.
	Target string `json:"target,omitempty"`
	// Endpoint is the one that the spec names, as host:port.
	Endpoint         string `json:"endpoint,omitempty"`
	CredentialSecret string `json:"credentialSecret,omitempty"`
	// DefaultRegistry is the system-default-registry setting as it was at the first apply.
	DefaultRegistry string `json:"defaultRegistry,omitempty"`
	// AddonOptions are by the name of the add-on. One that has none is left out.
	AddonOptions map[string]AddonOptions `json:"addonOptions,omitempty"`
	Move
	// FormerGroups are the settings of the pools that have left the spec and still had machines. The hash leaves them out.
	FormerGroups map[string]drivers.NodeConfig `json:"formerGroups,omitempty"`
}

// Move records how a spec takes a cluster from its locked defaults to newer ones. The spec's hash covers only the resulting values.
type Move struct {
	// MovesTo are the engine's defaults as they were when the upgrade or refresh started. It is nil if the spec keeps the locked defaults.
	MovesTo map[string]string `json:"movesTo,omitempty"`
	// RefreshID identifies the latest refresh request that this spec, or one before it, carries out.
	RefreshID string `json:"refreshID,omitempty"`
}

// Guards are the settings that keep a cluster from being disrupted or destroyed. One that is off has its zero value.
type Guards struct {
	v1.Guards
	Maintenance *v1.Maintenance `json:"maintenance,omitempty"`
	// OtherFields is a hash of the other fields of the last spec that had exactly these guards.
	OtherFields string `json:"otherFields,omitempty"`
}

// Failure records that a spec, a change of members, a member or an operation has failed. Hash identifies what was tried.
type Failure struct {
	Hash     string `json:"hash"`
	Reason   string `json:"reason"`
	Message  string `json:"message"`
	Attempts int32  `json:"attempts"`
	// Since is when it first failed.
	Since   time.Time         `json:"since,omitzero"`
	Process *v1.FailedProcess `json:"process,omitempty"`
	// Explanation is the reason and the remedy that the engine gave, if it gave any.
	Explanation *v1.Wait `json:"explanation,omitempty"`
	// NextRetry is zero if only an edit can help.
	NextRetry time.Time `json:"nextRetry,omitzero"`
}

// Member is what is stored for one Machine.
type Member struct {
	ID string `json:"id"`
	// Addresses are used while the Machine's status is being rebuilt.
	Addresses []v1.Address `json:"addresses"`
	Joined    bool         `json:"joined,omitempty"`
	Failure   *Failure     `json:"failure,omitempty"`
}

// Infrastructure is what one machine driver was asked for, and what it answered.
type Infrastructure struct {
	Config           json.RawMessage `json:"config,omitempty"`
	CredentialSecret string          `json:"credentialSecret,omitempty"`
	Backends         []string        `json:"backends,omitempty"`
	Endpoint         string          `json:"endpoint,omitempty"`
	Ready            bool            `json:"ready,omitempty"`
}

// Access is what a client needs to use the cluster.
type Access struct {
	Endpoint   string `json:"endpoint"`
	CACert     string `json:"caCert,omitempty"`
	Kubeconfig string `json:"kubeconfig,omitempty"`
}
