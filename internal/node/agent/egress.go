package agent

import (
	"encoding/json"
	"os"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/egress"
)

// route returns the way out that the plan gives, or none.
func route() egress.Route {
	var given agentapi.Egress
	text, err := os.ReadFile(agentapi.EgressFile)
	if err != nil || json.Unmarshal(text, &given) != nil || given.FormatVersion > agentapi.FormatVersion {
		return egress.Route{}
	}
	return given.Route
}
