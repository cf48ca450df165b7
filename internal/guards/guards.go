// Package guards compares the guards of a Cluster's spec with those of the applied spec,
// so that no edit can lift a guard and do what it guarded against in one step.
package guards

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
)

// Of returns the guards in a Cluster's spec.
func Of(cluster *v1.Cluster) store.Guards {
	guards := store.Guards{Maintenance: cluster.Spec.Maintenance}
	guards.DeletionProtection = cluster.Spec.DeletionProtection
	if cluster.Spec.Approval == v1.ApprovalManual {
		guards.Approval = v1.ApprovalManual
	}
	if cluster.EffectiveDeletionPolicy() == v1.DeletionPolicyOrphan {
		guards.DeletionPolicy = v1.DeletionPolicyOrphan
	}
	if guards.Guards != (v1.Guards{}) {
		guards.OtherFields = otherFields(cluster.Spec)
	}
	return guards
}

// otherFields identifies a spec without its guards.
func otherFields(spec v1.ClusterSpec) string {
	spec.Approval, spec.DeletionProtection, spec.DeletionPolicy = "", false, ""
	spec.Maintenance, spec.Paused = nil, false
	// A spec holds nothing that JSON cannot encode.
	text, _ := json.Marshal(spec)
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

// Change is the way from the applied guards to those of a Cluster's spec.
type Change struct {
	cluster         *v1.Cluster
	applied, wanted store.Guards
}

// Compare returns the change that a Cluster's spec asks for.
func Compare(state *store.State, cluster *v1.Cluster) Change {
	wanted := Of(cluster)
	change := Change{cluster: cluster, applied: wanted, wanted: wanted}
	switch {
	case state.Applied == nil:
	case state.Guards != nil:
		change.applied = *state.Guards
	case state.Written != nil:
		// A state without a record of the guards still has them in its copy of the applied spec.
		written := v1.Cluster{Spec: *state.Written}
		written.Spec.Version = cluster.Spec.Version
		change.applied = Of(&written)
	}
	return change
}

// NeedsApproval reports whether either spec has approval: Manual.
func (c Change) NeedsApproval() bool {
	return c.applied.Approval == v1.ApprovalManual || c.wanted.Approval == v1.ApprovalManual
}

// Lost lists, as actions of a plan, the applied guards that the spec lacks.
func (c Change) Lost() (actions []v1.Action) {
	lose := func(reason string) { actions = append(actions, unguard(c.cluster.Name, reason)) }
	if c.applied.Approval != "" && c.wanted.Approval == "" {
		lose("it loses approval: Manual, so disruptive changes will no longer wait for approval")
	}
	if c.applied.DeletionProtection && !c.wanted.DeletionProtection {
		lose("it loses deletionProtection, so it can be deleted")
	}
	if c.applied.DeletionPolicy != "" && c.wanted.DeletionPolicy == "" {
		lose("it loses deletionPolicy: Orphan, so deleting the Cluster will destroy its machines")
	}
	if c.applied.Maintenance != nil && c.wanted.Maintenance == nil {
		lose("it loses its maintenance windows, so disruptive changes will start at any time")
	}
	return actions
}

func unguard(cluster, reason string) v1.Action {
	return v1.Action{Verb: v1.VerbUnguard, Target: "cluster/" + cluster, Reason: reason, Disruptive: true}
}

// Progress is how far the spec has come.
type Progress struct {
	// Approved is true if a person has approved its plan.
	Approved bool
	// Applied is true if its configuration has been applied in full.
	Applied bool
}

// InForce returns the guards that hold now, and reports whether the lost ones are lifted.
// A new guard holds at once. With approval: Manual, a lost one is lifted by the approval.
// Without, it is lifted once the spec is applied, or at once by an edit that changes nothing else.
func (c Change) InForce(progress Progress) (guards store.Guards, lifted bool) {
	switch {
	case len(c.Lost()) == 0:
		lifted = true
	case c.NeedsApproval():
		lifted = progress.Approved
	default:
		lifted = progress.Applied || c.applied.OtherFields == otherFields(c.cluster.Spec)
	}
	if lifted {
		return c.wanted, true
	}
	guards = c.wanted
	guards.Approval = cmp.Or(c.wanted.Approval, c.applied.Approval)
	guards.DeletionProtection = c.wanted.DeletionProtection || c.applied.DeletionProtection
	guards.DeletionPolicy = cmp.Or(c.wanted.DeletionPolicy, c.applied.DeletionPolicy)
	guards.OtherFields = c.applied.OtherFields
	// Without approval, removing the windows is how an urgent change gets through.
	if c.NeedsApproval() {
		guards.Maintenance = cmp.Or(c.wanted.Maintenance, c.applied.Maintenance)
	}
	return guards, false
}

// Status returns the value of status.appliedGuards: the guards in force, if an edit of the spec would not be enough to lift them.
func (c Change) Status(inForce store.Guards) *v1.Guards {
	if inForce.Approval != v1.ApprovalManual && inForce.Guards == c.wanted.Guards {
		return nil
	}
	return &inForce.Guards
}
