package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Addon is a set of Kubernetes objects that are kept applied in a cluster.
//
// +kubebuilder:validation:XValidation:rule="[has(self.manifest), has(self.secret), has(self.chart)].exists_one(given, given)",message="give either manifest or secret, or a chart"
type Addon struct {
	// The add-on's name, unique in the cluster.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// The objects, as YAML documents.
	// +optional
	Manifest string `json:"manifest,omitempty"`
	// A Secret of type slipway.dev/addon in this namespace whose values, in key order, form the manifest. Use it for objects that hold
	// credentials.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Secret string `json:"secret,omitempty"`
	// A Helm chart, which is installed as a Helm release with the add-on's name.
	// +optional
	Chart *Chart `json:"chart,omitempty"`
	// The names of the add-ons that must be Ready before this one is installed or changed.
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	// +optional
	DependsOn *[]string `json:"dependsOn,omitempty"`
	// How long each of a chart's hooks may run, and how long the add-on may take to become Ready. It must be between 1s and 1h. Defaults to 5m.
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:Type=string
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// Dependencies returns the names in DependsOn. That field is a pointer so that an Addon can be compared with ==.
func (a Addon) Dependencies() []string {
	if a.DependsOn == nil {
		return nil
	}
	return *a.DependsOn
}

// AddonState summarizes an add-on in one word.
type AddonState string

// The states of an add-on.
const (
	// AddonReady means that the add-on is applied as the spec describes it, and that all its objects are ready.
	AddonReady AddonState = "Ready"
	// AddonProgressing means that it is waiting, is being applied or removed, or is not ready yet.
	AddonProgressing AddonState = "Progressing"
	// AddonFailed means that it could not be applied, or has not been ready for longer than its timeout.
	AddonFailed AddonState = "Failed"
)

// AddonStatus is the most recently observed state of an add-on.
type AddonStatus struct {
	// The add-on's name.
	Name string `json:"name"`
	// One of Ready, Progressing and Failed.
	State AddonState `json:"state"`
	// Why the add-on is not Ready.
	// +optional
	Message string `json:"message,omitempty"`
	// The version of the chart that is deployed.
	// +optional
	Version string `json:"version,omitempty"`
	// The namespace of the Helm release.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// The revision of the Helm release that is deployed.
	// +optional
	Revision int32 `json:"revision,omitempty"`
}
