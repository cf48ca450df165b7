package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/drivers/agentdial"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/join"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/redact"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/why"
	"slipway.dev/slipway/internal/sys/home"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// agents reaches machines from this process. Those that have joined by a token have only a tunnel to the server.
func agents(ctx context.Context, to *target.Target) func(*v1.Machine) (agentapi.Agent, error) {
	dir, dirErr := home.Find()
	registry, listErr := service.Drivers(ctx, to.Client, dir)
	return func(m *v1.Machine) (agentapi.Agent, error) {
		driver, err := registry.MachineDriver(m.Spec.Driver)
		switch {
		case err != nil || dirErr != nil:
			return nil, cmp.Or(dirErr, listErr, err)
		case m.Spec.Driver == join.Name:
			return nil, errors.New("only the server reaches a machine that has joined by a token; root on it has `slipway node`")
		case driver.Info().Local:
			if _, err := driver.Get(ctx, driverargs.Machine(m, nil)); err != nil && !to.Embedded {
				return nil, fmt.Errorf("%w; run this where the server runs, with its SLIPWAY_HOME", err)
			}
		}
		return agentdial.Open(driver, driverargs.Machine(m, nil), func(string) (drivers.AgentBinary, error) {
			return drivers.AgentBinary{}, errors.New("its agent does not run")
		})
	}
}

// knownSecrets returns the values of Slipway's Secrets in a namespace, as far as they may be read.
func (a *app) knownSecrets(ctx context.Context, to *target.Target, cluster string) *redact.Set {
	known, err := service.KnownSecrets(ctx, to.Client, to.Namespace, cluster)
	if err != nil {
		a.tell("The Secrets cannot be read, so only what looks like a credential is masked: %s", err.Error())
	}
	return known
}

func (a *app) why() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why NAME",
		Short: "Say what is at the root of a cluster's trouble, or what it waits for",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: a.completeCluster,
	}
	format := output.AddFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ctx := cmd.Context()
		to, cluster, err := a.seenCluster(ctx, args[0])
		if err != nil {
			return err
		}
		report, err := serviceOf(to).Why(ctx, cluster)
		if err != nil {
			return err
		}
		if report.Cause != nil {
			report.Cause.Command = a.flags.Complete(report.Cause.Command)
		}
		for i, other := range report.Others {
			report.Others[i].Command = a.flags.Complete(other.Command)
		}
		if format.Structured() {
			return output.Encode(a.stdout, *format, report)
		}
		showReport(a.stdout, cluster.Name, report)
		return nil
	}
	return cmd
}

func showReport(w io.Writer, name string, report why.Report) {
	line := func(format string, args ...string) { printf(w, format, args) }
	cause := report.Cause
	if cause == nil {
		line("Cluster %s is ready, and waits for nothing.", name)
		return
	}
	showCause(w, "Cause:", *cause)
	for i, link := range report.Chain {
		line("%s%s: %s", strings.Repeat("  ", i), link.Object, link.State)
	}
	if len(report.Others) > 0 {
		line("")
	}
	for _, other := range report.Others {
		showCause(w, "Also:", other)
	}
	if report.Plan != nil {
		showPlan(w, report.Plan)
	}
}

func showCause(w io.Writer, heading string, cause why.Cause) {
	line := func(format string, args ...string) { printf(w, format, args) }
	line("%s%s", fmt.Sprintf("%-12s", heading), cause.What)
	if !cause.Since.IsZero() {
		line("Since:      %s (%s ago)", cause.Since.Format(time.DateTime), duration.HumanDuration(max(time.Since(cause.Since.Time), 0)))
	}
	if !cause.NextRetry.IsZero() {
		line("Next retry: %s (in %s)", cause.NextRetry.Format(time.DateTime), duration.HumanDuration(max(time.Until(cause.NextRetry.Time), 0)))
	}
	if p := cause.Process; p != nil && p.Log != "" {
		line("Log:        %s on %s", p.Name, p.Machine)
		for text := range strings.Lines(p.Log) {
			line("  | %s", strings.TrimRight(text, "\n"))
		}
	}
	if cause.Advice != "" {
		line("To do:      %s", cause.Advice)
	}
	if cause.Command != "" {
		line("Command:    %s", cause.Command)
	}
	line("")
}

func (a *app) logs() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs MACHINE [PROCESS]",
		Short: "Read the log of one of a machine's processes, or list those",
		Args:  cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeMachine,
	}
	show := a.logFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		to, m, err := a.findMachine(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		agent, err := agents(cmd.Context(), to)(m)
		if err != nil {
			return err
		}
		return show(agent, args[1:])
	}
	return cmd
}

// logFlags returns what shows the log that is named, or else the processes.
func (a *app) logFlags(cmd *cobra.Command) func(agentapi.Agent, []string) error {
	tail := cmd.Flags().Int("tail", 200, "how many of the last lines to show; 0 means up to 4 MiB")
	follow := cmd.Flags().BoolP("follow", "f", false, "go on showing new lines")
	return func(node agentapi.Agent, process []string) error {
		ctx := cmd.Context()
		status, err := node.Status(ctx)
		if err != nil {
			return err
		}
		if len(process) == 0 {
			return a.showProcesses(status)
		}
		for shown, lines := "", *tail; ; lines = 2000 {
			text, err := node.Logs(ctx, process[0], lines)
			if ctx.Err() != nil {
				return nil //nolint:nilerr // That is how following ends.
			} else if err != nil {
				return err
			}
			// What was shown last is found again by its end.
			fresh, end := text, shown[max(0, len(shown)-1024):]
			if i := strings.LastIndex(text, end); i >= 0 && shown != "" {
				fresh = text[i+len(end):]
			}
			for line := range strings.Lines(fresh) {
				a.say("%s", strings.TrimRight(line, "\n"))
			}
			if shown = text; !*follow {
				return nil
			}
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
		}
	}
}

func (a *app) showProcesses(status agentapi.Status) error {
	var rows [][]string
	for _, p := range service.Processes(status) {
		rows = append(rows, []string{p.Name, map[bool]string{true: "Healthy", false: "Down"}[p.Healthy], strconv.Itoa(p.Crashes), p.Message})
	}
	return output.Table(a.stdout, []string{"PROCESS", "STATE", "CRASHES", "MESSAGE"}, rows)
}
