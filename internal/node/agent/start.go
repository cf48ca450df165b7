package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/hostclean"
	"slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/internal/sys/atomicfile"
)

// KillMode=process leaves the supervised processes running while the agent restarts.
const unit = `[Unit]
Description=Slipway node agent
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=` + agentapi.Binary + ` agent run
Restart=always
RestartSec=1
KillMode=process
Delegate=yes
TasksMax=infinity
LimitNOFILE=1048576

[Install]
WantedBy=multi-user.target
`

// Dial connects to this host's "agent" or to its cluster's "api". These are the only targets that the server can reach.
func Dial(to string) (net.Conn, error) {
	switch to {
	case "agent":
		return net.Dial("unix", agentapi.Socket)
	case "api":
		return net.Dial("tcp", agentapi.LocalAPI)
	}
	return nil, fmt.Errorf("%q is not agent or api", to)
}

// Bridge connects a pair of streams to a target of Dial. It starts the agent if that is not running.
func Bridge(ctx context.Context, to string, in io.Reader, out io.Writer) error {
	conn, err := Dial(to)
	if err != nil && to == "agent" {
		if err := Start(ctx); err != nil {
			return fmt.Errorf("start the agent: %w", err)
		}
		for deadline := time.Now().Add(time.Minute); err != nil && ctx.Err() == nil && time.Now().Before(deadline); {
			time.Sleep(poll)
			conn, err = Dial(to)
		}
	}
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintln(out, "\n"+agentapi.Greeting); err != nil {
		return errors.Join(err, conn.Close())
	}
	go func() {
		_, _ = io.Copy(conn, in)
		_ = conn.Close()
	}()
	_, _ = io.Copy(out, conn)
	return nil
}

// Start makes systemd run the agent, now and after a reboot. Without systemd, it starts the agent once.
// In a container it does nothing, because the init process runs the agent.
func Start(ctx context.Context) error {
	facts := gatherFacts()
	if facts.Container {
		return nil
	}
	// A cleanup removes Binary before ReleasingFile, so checking in this order detects it at any stage.
	if _, err := os.Stat(agentapi.ReleasingFile); err == nil {
		return errors.New("this host is being released")
	}
	if _, err := os.Stat(agentapi.Binary); err != nil {
		return err
	}
	if !facts.Systemd {
		cmd := exec.Command(agentapi.Binary, "agent", "run")
		cmd.Dir = "/"
		cmd.Env = []string{"PATH=" + systemPath}
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		return cmd.Start()
	}
	if present, _ := os.ReadFile(hostclean.UnitFile); string(present) != unit {
		if err := atomicfile.Write(hostclean.UnitFile, []byte(unit), 0o644); err != nil {
			return err
		}
	}
	if output, err := exec.CommandContext(ctx, "systemctl", "enable", "--now", hostclean.Unit).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl enable: %w: %s", err, output)
	}
	return nil
}

// Boot is the init process of a container that is a node. It returns only on an error.
func Boot(address string) error {
	self, err := os.Executable()
	if _, absent := os.Stat(agentapi.Binary); err == nil && absent != nil {
		err = errors.Join(os.MkdirAll(agentapi.DataDir, 0o755), atomicfile.Symlink(self, agentapi.Binary))
	}
	if err != nil {
		return err
	}
	return sandbox.InitContainer(agentapi.ContainerDir, address, []string{agentapi.Binary, "agent", "run"})
}
