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

// inSpec returns the guards in a Cluster's spec. They come from the raw spec, since they hold even while that cannot be resolved.
func inSpec(cluster *v1.Cluster) store.Guards {
	guards := store.Guards{Maintenance: cluster.Spec.Maintenance}
	guards.DeletionProtection = cluster.Spec.DeletionProtection
	if cluster.Spec.Approval == v1.ApprovalManual {
		guards.Approval = v1.ApprovalManual
	}
	if cluster.EffectiveDeletionPolicy() == v1.DeletionPolicyOrphan {
		guards.DeletionPolicy = v1.DeletionPolicyOrphan
	}
	return guards
}

// otherFields hashes a spec without its guards. The hash is stored, and package jsonhash would give another.
func otherFields(spec v1.ClusterSpec) string {
	spec.Approval = ""
	spec.DeletionProtection = false
	spec.DeletionPolicy = ""
	spec.Maintenance = nil
	spec.Paused = false
	// A spec holds nothing that JSON cannot encode.
	text, _ := json.Marshal(spec)
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

// Change is the difference between the applied guards and those of a Cluster's spec.
type Change struct {
	cluster         *v1.Cluster
	applied, wanted store.Guards
}

// Compare returns the change that a Cluster's spec asks for.
func Compare(state *store.State, cluster *v1.Cluster) Change {
	wanted := inSpec(cluster)
	change := Change{cluster: cluster, applied: wanted, wanted: wanted}
	switch {
	case state.Applied == nil:
	case state.Guards != nil:
		change.applied = *state.Guards
	case state.Written != nil:
		// A state without a record of the guards still has them in its copy of the applied spec.
		written := v1.Cluster{Spec: *state.Written}
		written.Spec.Version = cluster.Spec.Version
		change.applied = inSpec(&written)
		change.applied.OtherFields = otherFields(written.Spec)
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

// Differs reports whether the spec adds or removes a guard.
func (c Change) Differs() bool { return !same(c.applied, c.wanted) }

func same(a, b store.Guards) bool {
	return a.Guards == b.Guards && (a.Maintenance == nil) == (b.Maintenance == nil)
}

// Progress says how much of the spec has been approved and applied.
type Progress struct {
	// Approved is true if a person has approved its plan.
	Approved bool
	// Applied is true if its configuration has been applied in full, and no machine is left to be replaced or removed for it.
	Applied bool
}

// Settle returns the guards that count as applied from now on.
// A change of guards counts once its spec is applied, or at once if the edit changed nothing else.
// Under approval: Manual, only the approval lifts a guard.
func (c Change) Settle(progress Progress) store.Guards {
	current := otherFields(c.cluster.Spec)
	counts := progress.Applied || c.applied.OtherFields == current
	lifted := counts
	if c.NeedsApproval() {
		lifted = progress.Approved
	}
	applied := c.applied
	applied.Approval = settle(c.applied.Approval, c.wanted.Approval, counts, lifted)
	applied.DeletionProtection = settle(c.applied.DeletionProtection, c.wanted.DeletionProtection, counts, lifted)
	applied.DeletionPolicy = settle(c.applied.DeletionPolicy, c.wanted.DeletionPolicy, counts, lifted)
	// Without approval, removing the windows is how an urgent change gets through.
	applied.Maintenance = settle(c.applied.Maintenance, c.wanted.Maintenance, counts || !c.Differs(), lifted || !c.NeedsApproval())
	if same(applied, c.wanted) {
		applied.OtherFields = current
	}
	return applied
}

// settle returns the next applied value of one guard, whose zero value means that it is off.
func settle[T comparable](applied, wanted T, mayAdd, mayLift bool) T {
	var off T
	if wanted == off && mayLift || wanted != off && mayAdd {
		return wanted
	}
	return applied
}

// Windows returns the maintenance windows in force: the spec's, or else the applied ones.
func (c Change) Windows() *v1.Maintenance { return cmp.Or(c.wanted.Maintenance, c.applied.Maintenance) }

// Status returns the value of status.appliedGuards: the applied guards, if an edit of the spec would not be enough to lift them.
func (c Change) Status() *v1.Guards {
	if c.applied.Approval != v1.ApprovalManual && len(c.Lost()) == 0 {
		return nil
	}
	return &c.applied.Guards
}
