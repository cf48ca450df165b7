// Package hostclean takes from a host all that it got as a node, and nothing else.
package hostclean

// The agent's systemd unit.
const (
	Unit     = "slipway-agent.service"
	UnitFile = "/etc/systemd/system/" + Unit
)
