package v1

import "cmp"

// Guards are the settings that protect a Cluster from being disrupted or destroyed.
type Guards struct {
	// If Manual, a disruptive change waits until its plan is approved.
	// +optional
	Approval Approval `json:"approval,omitempty"`
	// Whether the deletion of the Cluster and of its namespace is refused.
	// +optional
	DeletionProtection bool `json:"deletionProtection,omitempty"`
	// If Orphan, deleting the Cluster leaves the cluster running.
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
}

// appliedGuards returns the guards that are in effect regardless of the current spec.
func (c *Cluster) appliedGuards() Guards {
	if c.Status.AppliedGuards == nil {
		return Guards{}
	}
	return *c.Status.AppliedGuards
}

// NeedsApproval reports whether the current or the applied spec requires approval for disruptive changes.
func (c *Cluster) NeedsApproval() bool {
	return c.Spec.Approval == ApprovalManual || c.appliedGuards().Approval == ApprovalManual
}

// Protected reports whether the current or the applied spec has deletion protection.
func (c *Cluster) Protected() bool {
	return c.Spec.DeletionProtection || c.appliedGuards().DeletionProtection
}

// Orphans reports whether the current or the applied spec leaves the cluster running when the Cluster is deleted.
func (c *Cluster) Orphans() bool {
	return c.EffectiveDeletionPolicy() == DeletionPolicyOrphan || c.appliedGuards().DeletionPolicy == DeletionPolicyOrphan
}

// Windows returns the maintenance windows in effect: those of the spec if it has any, and otherwise the applied ones.
func (c *Cluster) Windows() *Maintenance {
	return cmp.Or(c.Spec.Maintenance, c.Status.AppliedMaintenance)
}

// NetworkPlugin returns the network plugin in effect: the applied one, or that of the spec if none has been applied.
func (c *Cluster) NetworkPlugin() NetworkPlugin {
	return cmp.Or(c.Status.AppliedNetworkPlugin, c.Spec.Network.Plugin)
}
