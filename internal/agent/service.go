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

	"slipway.dev/slipway/internal/agent/agentapi"
	"slipway.dev/slipway/internal/agent/hostclean"
	"slipway.dev/slipway/internal/atomicfile"
)

// KillMode leaves the plan's processes running while the agent restarts.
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

// Bridge joins two streams to the agent's socket, and starts the agent if it does not run.
func Bridge(ctx context.Context, in io.Reader, out io.Writer) error {
	conn, err := net.Dial("unix", agentapi.Socket)
	if err != nil {
		if err := start(ctx); err != nil {
			return fmt.Errorf("start the agent: %w", err)
		}
		for deadline := time.Now().Add(time.Minute); err != nil && ctx.Err() == nil && time.Now().Before(deadline); {
			time.Sleep(poll)
			conn, err = net.Dial("unix", agentapi.Socket)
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

// start has systemd run the agent, now and after a reboot. Without systemd it starts it this once.
func start(ctx context.Context) error {
	if !gatherFacts().Systemd {
		cmd := exec.Command(agentapi.Binary, "agent", "run")
		cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{"PATH=" + systemPath}, &syscall.SysProcAttr{Setsid: true}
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
