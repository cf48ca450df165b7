package agentapi

import "slipway.dev/slipway/internal/security/egress"

// EgressFile holds an Egress, on the nodes of a cluster that has a proxy or trusted authorities.
const EgressFile = "/etc/kubernetes/pki/egress.json"

// Egress is the agent's own way out, for S3 and its tunnel.
type Egress struct {
	FormatVersion int `json:"formatVersion"`
	egress.Route
}
