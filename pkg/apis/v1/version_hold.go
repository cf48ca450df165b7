package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// AnnotationResumeUpgrade ends a Cluster's version hold, if its value is status.versionHold.id.
const AnnotationResumeUpgrade = "slipway.dev/resume-upgrade"

// VersionHold keeps a restored cluster on its snapshot's version until spec.version changes or someone asks for the upgrade again.
type VersionHold struct {
	// Identifies the hold. The annotation slipway.dev/resume-upgrade with this value ends it.
	ID string `json:"id"`
	// The snapshot's version, which the cluster runs.
	Version string `json:"version"`
	// The value of spec.version when the restore finished.
	SpecVersion string `json:"specVersion"`
	// When the restore finished.
	Since metav1.Time `json:"since"`
}
