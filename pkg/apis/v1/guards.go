package v1

import "cmp"

// Guards are the settings of a Cluster that keep it from being disrupted or destroyed.
type Guards struct {
	// With Manual, a disruptive change waits until its plan is approved.
	// +optional
	Approval Approval `json:"approval,omitempty"`
	// Whether the deletion of the Cluster and of its namespace is refused.
	// +optional
	DeletionProtection bool `json:"deletionProtection,omitempty"`
	// With Orphan, deleting the Cluster leaves the cluster running.
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
}

// appliedGuards returns the guards that hold whatever the spec says.
func (c *Cluster) appliedGuards() Guards {
	if c.Status.AppliedGuards == nil {
		return Guards{}
	}
	return *c.Status.AppliedGuards
}

// NeedsApproval reports whether disruptive changes wait for approval, by the spec or by the applied one.
func (c *Cluster) NeedsApproval() bool {
	return c.Spec.Approval == ApprovalManual || c.appliedGuards().Approval == ApprovalManual
}

// Protected reports whether the Cluster has deletion protection, by the spec or by the applied one.
func (c *Cluster) Protected() bool {
	return c.Spec.DeletionProtection || c.appliedGuards().DeletionProtection
}

// Orphans reports whether deleting the Cluster leaves the cluster running, by the spec or by the applied one.
func (c *Cluster) Orphans() bool {
	return c.EffectiveDeletionPolicy() == DeletionPolicyOrphan || c.appliedGuards().DeletionPolicy == DeletionPolicyOrphan
}

// Windows returns the maintenance windows that hold: the spec's, or else the applied ones.
func (c *Cluster) Windows() *Maintenance {
	return cmp.Or(c.Spec.Maintenance, c.Status.AppliedMaintenance)
}
