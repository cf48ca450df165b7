// Package tunnel is how a host that Slipway cannot dial joins a cluster and stays within reach: it dials out.
// Agents outlive the server that admitted them, so the protocol grows by addition only.
package tunnel

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// The gateway's routes.
const (
	PathScript = "/join"
	// These three take a token.
	PathAgent    = "/v1/agent"
	PathOffer    = "/v1/offer"
	PathRegister = "/v1/register"
	// These two take a host's own key, and the query parameters namespace and machine.
	PathConnect = "/v1/connect"
	PathLeft    = "/v1/left"
)

// ServerName is in the gateway's certificate, whatever address it is reached at.
const ServerName = "slipway-gateway"

// Offer is what a token admits to.
type Offer struct {
	Cluster string    `json:"cluster"`
	Roles   []v1.Role `json:"roles"`
	Time    time.Time `json:"time"`
	// Member is true if the host that asks is a machine of that cluster already.
	Member bool `json:"member,omitempty"`
}

// Application is what a host says of itself.
type Application struct {
	Hostname string `json:"hostname"`
	Address  string `json:"address"`
}

// Fingerprint identifies the key of a certificate.
func Fingerprint(certificate *x509.Certificate) string {
	return fmt.Sprintf("%x", sha256.Sum256(certificate.RawSubjectPublicKeyInfo))
}
