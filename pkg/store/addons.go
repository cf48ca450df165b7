package store

import (
	"time"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/pkg/drivers"
)

// Addons is the record of a cluster's add-ons. Their manifests are in the Spec.
type Addons struct {
	applyset.Inventory
	// Applied identifies the add-ons that were last applied and pruned in full. It is empty while the cluster may hold others.
	Applied string `json:"applied,omitempty"`
	// AppliedEarly identifies the add-ons that were applied, and not pruned, while the engine was still at work.
	AppliedEarly string `json:"appliedEarly,omitempty"`
	// Reapply is true from when maintenance asks for drift to be repaired until that is done.
	Reapply bool `json:"reapply,omitempty"`
	// RefusedSince is when the API server began to refuse an object for a reason that can go away by itself.
	RefusedSince time.Time `json:"refusedSince,omitzero"`
	// Failure is the record of the spec whose add-ons could not be applied. It is not used for a change that can be rolled back.
	Failure *Failure `json:"failure,omitempty"`
	// RolledBack is the hash of a change to nodes that has failed because its add-ons were refused. They are retried alone until they are accepted.
	RolledBack string `json:"rolledBack,omitempty"`
	// Resumed is true once they were accepted, and that change has started again.
	Resumed bool `json:"resumed,omitempty"`
	// RollbackHash is the hash of the last applied spec whose add-ons were applied in full too.
	RollbackHash string `json:"rollbackHash,omitempty"`
	// RollbackCharts are the rendered charts of that spec which a newer one replaces, so that going back keeps their generated values.
	RollbackCharts []drivers.Addon `json:"rollbackCharts,omitempty"`
	// SentToEngine is true if the engine has been given add-ons in the past, and may have applied them itself.
	SentToEngine bool `json:"sentToEngine,omitempty"`
}
