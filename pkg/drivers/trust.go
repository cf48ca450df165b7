package drivers

import v1 "slipway.dev/slipway/pkg/apis/v1"

// HTTPProxy is a Cluster's proxy with its credentials.
type HTTPProxy struct {
	v1.Proxy
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
}

// Authority is the certificate authority of a Cluster's pki.caSecret, as PEM.
type Authority struct {
	// Cert is followed by the certificates that lead to its root.
	Cert string `json:"cert"`
	Key  string `json:"key"`
}
