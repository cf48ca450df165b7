package provisioner

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IsCopied reports whether a value is the one that was last copied from the Cluster to a field of a
// MachineDeployment or ControlPlane. If so, the provisioner leaves that field alone, whatever it holds by now.
func IsCopied[T int32 | bool](part metav1.Object, field string, value T) bool {
	return copied(part)[field] == digest(nil, value)
}

// Recopy returns the annotations that make the provisioner copy a field from the Cluster to a MachineDeployment
// or ControlPlane again. Like an edit of the Cluster, the copy waits for approval and for a maintenance window.
func Recopy(part metav1.Object, field string) map[string]string {
	record := copied(part)
	delete(record, field)
	// A map of strings can always be encoded.
	text, _ := json.Marshal(record)
	return map[string]string{annotationCopied: string(text)}
}
