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

// command lets root on a host call the agent by Slipway's own name.
const command = "/usr/local/bin/slipway"

// offerCommand leaves alone a file that is there, and a /usr that the host only borrows.
func offerCommand(facts agentapi.Facts) error {
	if _, err := os.Lstat(command); facts.UserNamespace || !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	script := []byte("#!/bin/sh\nexec " + agentapi.Binary + " \"$@\"\n")
	if err := hostclean.Remember(agentapi.DataDir, command, script); err != nil {
		return err
	}
	return atomicfile.Write(command, script, 0o755)
}

// Local returns the agent of the host that this process runs on, and its plan.
func Local() (agentapi.Agent, agentapi.NodeConfig, error) {
	plan, err := statefile.Read[agentapi.NodeConfig](filepath.Join(agentapi.DataDir, "plan.json"), stateVersion)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		err = errors.New("this command is for root on a node of a cluster")
	}
	return agenthttp.NewClient("local", func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", agentapi.Socket)
	}), plan, err
}
