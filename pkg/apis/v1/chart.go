package v1

import "k8s.io/apimachinery/pkg/runtime"

// Chart is a Helm chart that Slipway installs. The add-on's name is used as the release name.
//
// +kubebuilder:validation:XValidation:rule="[has(self.repository), has(self.url), has(self.secret)].exists_one(given, given)",message="specify exactly one of repository, url and secret"
// +kubebuilder:validation:XValidation:rule="has(self.repository) == has(self.name) && has(self.repository) == has(self.version)",message="repository, name and version must be specified together"
type Chart struct {
	// The https:// URL of a chart repository, or the oci:// URL of a path in a registry.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	Repository string `json:"repository,omitempty"`
	// The chart's name in the repository.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-zA-Z0-9][-a-zA-Z0-9._]*$`
	// +optional
	Name string `json:"name,omitempty"`
	// The chart's exact version in the repository.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=128
	// +optional
	Version string `json:"version,omitempty"`
	// The https:// URL of the chart's archive.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	URL string `json:"url,omitempty"`
	// A Secret of type slipway.dev/addon in this namespace whose only value is the chart's archive.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Secret string `json:"secret,omitempty"`
	// The SHA-256 checksum that the archive must have.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	// +optional
	SHA256 string `json:"sha256,omitempty"`
	// A Secret of type slipway.dev/registry in this namespace, with the username and password for the repository or URL.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CredentialSecret string `json:"credentialSecret,omitempty"`
	// The release's namespace in the cluster. It is created if it is missing, and never deleted. Defaults to "default".
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// The chart's values.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Values *runtime.RawExtension `json:"values,omitempty"`
	// A Secret of type slipway.dev/addon in this namespace. Each of its entries is a values file. They are merged in key order, and override
	// values.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	ValuesSecret string `json:"valuesSecret,omitempty"`
	// API versions to add to .Capabilities.APIVersions, in addition to those that the cluster serves. For example, monitoring.coreos.com/v1.
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	// +optional
	APIVersions []string `json:"apiVersions,omitempty"`
	// Takes over a release of this name that Slipway did not install, and objects of the chart that exist already. The release is upgraded
	// to this chart and these values.
	// +optional
	TakeOver bool `json:"takeOver,omitempty"`
}
