package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Host is one of your own servers, which the ssh driver can assign to a Machine. Machines select it by its labels. Anyone who can edit it
// has root access to that server.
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

	// How to connect to the server.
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

// HostSpec says how to connect to a server.
type HostSpec struct {
	SSHLogin `json:",inline"`

	// A bastion (jump host) to connect through.
	// +optional
	Bastion *SSHLogin `json:"bastion,omitempty"`

	// The IP address at which other nodes reach the server. Defaults to the address on which it receives the SSH connection.
	// +kubebuilder:validation:MaxLength=45
	// +optional
	InternalAddress string `json:"internalAddress,omitempty"`

	// The server's failure domain, which becomes its Node's zone.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Zone string `json:"zone,omitempty"`
}

// SSHLogin is an SSH server and a user account on it.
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

	// The user to log in as. On a Host, any user other than root needs passwordless sudo.
	// +kubebuilder:default=root
	// +kubebuilder:validation:MaxLength=256
	// +optional
	User string `json:"user,omitempty"`

	// A Secret of type slipway.dev/ssh in this namespace with the key privateKey, and optionally passphrase and certificate. A bastion without
	// one uses the Secret of its Host.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CredentialSecret string `json:"credentialSecret,omitempty"`

	// The server's public key, in known_hosts format without the host name, or its SHA256: fingerprint. The CLI fills it in from known_hosts.
	// Slipway does not log in to a server whose key is unknown.
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	HostKey string `json:"hostKey,omitempty"`

	// If hostKey is not set, trusts and records the first key that the server offers (trust on first use). An attacker who intercepts that
	// first connection receives the cluster's keys.
	// +optional
	TrustFirstHostKey bool `json:"trustFirstHostKey,omitempty"`
}
