package v1

// Proxy is the HTTP proxy through which a cluster reaches external services.
type Proxy struct {
	// The proxy's http:// or https:// URL, with no password. It carries both HTTP and HTTPS.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url"`
	// A Secret of type slipway.dev/proxy in this namespace, with the keys username and password.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CredentialSecret string `json:"credentialSecret,omitempty"`
	// Domains, addresses and CIDR ranges to reach directly, in addition to the node, pod and Service networks, the cluster's domain and its
	// endpoint.
	// +listType=set
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=259
	// +optional
	NoProxy []string `json:"noProxy,omitempty"`
}
