package v1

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
