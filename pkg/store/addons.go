package store

import (
	"cmp"
	"slices"
	"time"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// AddonOptions are the fields of an add-on that no engine gets.
type AddonOptions struct {
	DependsOn []string      `json:"dependsOn,omitempty"`
	Timeout   time.Duration `json:"timeout,omitempty"`
	TakeOver  bool          `json:"takeOver,omitempty"`
}

// defaultAddonTimeout is the same as that of the helm command.
const defaultAddonTimeout = 5 * time.Minute

// EffectiveTimeout returns the timeout, or its default.
func (o AddonOptions) EffectiveTimeout() time.Duration { return cmp.Or(o.Timeout, defaultAddonTimeout) }

// Equal reports whether two sets of options are the same.
func (o AddonOptions) Equal(other AddonOptions) bool {
	return slices.Equal(o.DependsOn, other.DependsOn) && o.Timeout == other.Timeout && o.TakeOver == other.TakeOver
}

// Addons is the record of a cluster's add-ons. The add-ons themselves are in the Spec.
type Addons struct {
	// Inventory lists the objects of manifests.
	applyset.Inventory
	// Contents says, by an object's key, what it was last applied from. An object is applied again only when that changes.
	Contents map[string]AppliedContent `json:"contents,omitempty"`
	// Manifests identifies, by the name of its add-on, each manifest whose objects have all been applied.
	Manifests map[string]string `json:"manifests,omitempty"`
	// Refusals says, by the name of its add-on, why the API server has refused an object.
	Refusals map[string]string `json:"refusals,omitempty"`
	// Releases are the Helm releases that may exist in the cluster.
	Releases []*Release `json:"releases,omitempty"`
	// Health is by the name of the add-on.
	Health map[string]AddonHealth `json:"health,omitempty"`

	// Started identifies the add-ons whose turn has come last. Their charts may be deployed.
	Started string `json:"started,omitempty"`
	// AppliedEarly identifies the add-ons whose manifests were applied, and not pruned, while the engine was still at work.
	AppliedEarly string `json:"appliedEarly,omitempty"`
	// Accepted identifies the add-ons that were due, and whose manifests were applied as far as their dependencies allow.
	Accepted string `json:"accepted,omitempty"`
	// Applied identifies the add-ons whose manifests were last applied and pruned in full. It is empty while the cluster may hold others.
	Applied string `json:"applied,omitempty"`
	// RefusedSince is when the API server began to refuse an object for a reason that can go away by itself.
	RefusedSince time.Time `json:"refusedSince,omitzero"`
	// Failure is the record of the spec whose manifests could not be applied. It is not used for a change that can be rolled back.
	Failure *Failure `json:"failure,omitempty"`
	// RolledBack is the hash of a change to nodes that has failed because its add-ons were refused. They are retried alone until they are accepted.
	RolledBack string `json:"rolledBack,omitempty"`
	// Resumed is true once they were accepted, and that change has started again.
	Resumed bool `json:"resumed,omitempty"`
	// RollbackHash is the hash of the last applied spec whose add-ons were applied in full too.
	RollbackHash string `json:"rollbackHash,omitempty"`
	// SentToEngine is true if the engine has been given add-ons in the past, and may have applied them itself.
	SentToEngine bool `json:"sentToEngine,omitempty"`
	// Converted is true once the charts that the first release rendered into the spec are among the Releases.
	Converted bool `json:"converted,omitempty"`
}

// AppliedContent is what an object of a manifest was applied from.
type AppliedContent struct {
	Addon string `json:"addon"`
	// Digest is empty while the object may have other content.
	Digest string `json:"digest,omitempty"`
	// RunsOnce is true of a Job, and of a Pod that is not restarted.
	RunsOnce bool `json:"runsOnce,omitempty"`
	// MayHaveMoved is true of an object that has left the manifests in an edit which also changed a chart.
	MayHaveMoved bool `json:"mayHaveMoved,omitempty"`
}

// Release is the record of a Helm release. The release's history in the cluster has the last word.
type Release struct {
	helm.Ref
	// Options are those that the release was last wanted with. Its uninstallation needs them.
	Options AddonOptions `json:"options,omitzero"`
	// Wanted is the drivers.Addon.Chart that it was last wanted with. It is empty once the release has left the spec.
	Wanted string `json:"wanted,omitempty"`
	// MayHaveMoved is true if it has left in an edit which also changed a chart.
	MayHaveMoved bool `json:"mayHaveMoved,omitempty"`
	// Deployed is nil until a revision has been deployed. Chart is the drivers.Addon.Chart that it is from, if that is known.
	Deployed *helm.Deployed `json:"deployed,omitempty"`
	Chart    string         `json:"chart,omitempty"`
	// Unverified is true while the history may differ from this record. It is stored before Helm is run.
	Unverified bool `json:"unverified,omitempty"`

	// Good is the latest revision that has been ready, and has not failed since. An upgrade that does not become ready is rolled back to it.
	Good GoodRevision `json:"good,omitzero"`
	// RollingBack is true from the decision to do that until it is done.
	RollingBack bool `json:"rollingBack,omitempty"`

	// Failure is that of the last try. Pod is set if a pod was the cause.
	Failure *Failure           `json:"failure,omitempty"`
	Pod     *workload.PodFault `json:"pod,omitempty"`
	// Provisional is true if the failure came while other add-ons were being applied, and so may only mean that it needs one of them.
	Provisional bool `json:"provisional,omitempty"`
	// Claims are the keys of the objects that the failed chart was rendered to. It is nil if the chart did not get that far.
	Claims []string `json:"claims,omitzero"`
}

// GoodRevision is a revision of a release that has been ready.
type GoodRevision struct {
	Number int    `json:"number"`
	Chart  string `json:"chart,omitempty"`
}

// AddonHealth is what was last seen of the objects of an add-on.
type AddonHealth struct {
	// Of identifies the manifest or the revision that was looked at.
	Of    string        `json:"of"`
	State v1.AddonState `json:"state"`
	// WasReady is true once that has been ready.
	WasReady bool               `json:"wasReady,omitempty"`
	Message  string             `json:"message,omitempty"`
	Pod      *workload.PodFault `json:"pod,omitempty"`
	// FailedJob is the Job or the Pod that has failed, if that is the cause. Deleting it does not make the add-on ready.
	FailedJob workload.ObjectRef `json:"failedJob,omitzero"`
	// Since is when the add-on's timeout began. It is zero while the add-on is ready, or the nodes are not.
	Since time.Time `json:"since,omitzero"`
}

// FaultyPod returns the pod that keeps an add-on from being ready or has made it fail, or nil. The record may be nil.
func (a *Addons) FaultyPod(addon string) *workload.PodFault {
	if a == nil {
		return nil
	}
	for _, release := range a.Releases {
		if release.Name == addon && release.Pod != nil {
			return release.Pod
		}
	}
	return a.Health[addon].Pod
}
