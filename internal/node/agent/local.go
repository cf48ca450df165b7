package agent

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/agenthttp"
	"slipway.dev/slipway/internal/node/hostclean"
	"slipway.dev/slipway/internal/sys/atomicfile"
	"slipway.dev/slipway/internal/sys/statefile"
)

// command is a wrapper script that lets root on a host run the agent as `slipway`.
const command = "/usr/local/bin/slipway"

// installCommand writes the wrapper script, unless the file exists or the host shares /usr with the machine around it.
func installCommand(facts agentapi.Facts) error {
	if _, err := os.Lstat(command); facts.UserNamespace || !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	script := []byte("#!/bin/sh\nexec " + agentapi.Binary + " \"$@\"\n")
	if err := hostclean.Remember(agentapi.DataDir, command, script); err != nil {
		return err
	}
	return atomicfile.Write(command, script, 0o755)
}

// Local returns a client for this host's agent, and the host's node config.
func Local() (agentapi.Agent, agentapi.NodeConfig, error) {
	config, err := statefile.Read[agentapi.NodeConfig](filepath.Join(agentapi.DataDir, "plan.json"), stateVersion)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		err = errors.New("this command must run as root on a node of a cluster")
	}
	return agenthttp.NewClient("local", func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", agentapi.Socket)
	}), config, err
}
