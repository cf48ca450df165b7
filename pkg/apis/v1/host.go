package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Host is a server of your own that the ssh driver may give to a Machine. Its
// labels are what Machines select it by. Whoever may edit it has root on that server.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=slipway
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=`.spec.address`
// +kubebuilder:printcolumn:name=Machine,type=string,JSONPath=`.metadata.labels.slipway\.dev/machine`
// +kubebuilder:printcolumn:name=Zone,type=string,JSONPath=`.spec.zone`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Host struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// How the server is reached.
	Spec HostSpec `json:"spec"`
}

// HostList is a list of Hosts.
//
// +kubebuilder:object:root=true
type HostList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Host `json:"items"`
}

// HostSpec says how a server is reached.
type HostSpec struct {
	SSHLogin `json:",inline"`

	// A server to go through.
	// +optional
	Bastion *SSHLogin `json:"bastion,omitempty"`

	// The IP address that other nodes reach it at. If left out, the one that the SSH connection arrives at.
	// +kubebuilder:validation:MaxLength=45
	// +optional
	InternalAddress string `json:"internalAddress,omitempty"`

	// Its failure domain, which becomes its Node's zone.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Zone string `json:"zone,omitempty"`
}

// SSHLogin is one SSH server and the account there.
type SSHLogin struct {
	// A DNS name or an IP address.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Address string `json:"address"`

	// The SSH port.
	// +kubebuilder:default=22
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	// +optional
	Port int32 `json:"port,omitempty"`

	// The account. On a Host, any other than root needs sudo without a password.
	// +kubebuilder:default=root
	// +kubebuilder:validation:MaxLength=256
	// +optional
	User string `json:"user,omitempty"`

	// A Secret of type slipway.dev/ssh in this namespace with the key privateKey, and
	// passphrase and certificate if it needs them. A bastion without one uses its Host's.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CredentialSecret string `json:"credentialSecret,omitempty"`

	// The server's public key, as in known_hosts without the name, or its SHA256:
	// fingerprint. The command line fills it in from known_hosts. Slipway does not
	// log in to a server whose key it does not know.
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	HostKey string `json:"hostKey,omitempty"`

	// Without a hostKey, trusts and pins the key that the server offers first.
	// Whoever intercepts that first connection receives the cluster's keys.
	// +optional
	TrustFirstHostKey bool `json:"trustFirstHostKey,omitempty"`
}
