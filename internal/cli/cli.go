// Package cli is Slipway's command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/progress"
	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/node/etcdserver"
	"slipway.dev/slipway/internal/node/sandbox"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/sys/logging"
	"slipway.dev/slipway/pkg/drivers"
)

var errInterrupted = errors.New("interrupted")

// app is what the commands share.
type app struct {
	flags          target.Flags
	stdin          io.Reader
	stdout, stderr io.Writer
	steps          *progress.Steps
	// drivers are those of the management cluster, once it has been asked.
	drivers *drivers.Registry
	// converting lets a file be another tool's.
	converting bool
	// startsExistingPlane is true if the files may describe clusters of an embedded plane that cannot be asked yet.
	startsExistingPlane bool
	// yes answers every question.
	yes bool
}

// Main runs the program and returns its exit status.
func Main() int {
	sandbox.RunIfChild()
	if len(os.Args) > 1 && os.Args[1] == "etcd" {
		etcdserver.Main(os.Args[2:])
		return 0
	}
	logging.Route(logrus.DebugLevel)
	logrus.SetLevel(logrus.WarnLevel)
	ctx, interrupt := context.WithCancelCause(context.Background())
	defer interrupt(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		// A second signal ends the program at once.
		signal.Stop(signals)
		interrupt(errInterrupted)
	}()
	return Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
}

// Run runs one command and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, steps: progress.New(stderr)}
	root, started := a.root(), false
	root.SetArgs(args)
	root.SetIn(stdin)

	root.SetErr(stderr)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	begun := time.Now()
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil || errors.Is(err, exit.ErrSaid) {
		return exit.Code(err)
	}
	if errors.Is(err, service.ErrInvalid) {
		err = exit.Usage(err)
	}
	if !started {
		err = exit.Usage(fmt.Errorf("%w\nSee `%s --help`", err, cmd.CommandPath()))
	}
	// With that flag, 2 means that there are changes.
	if detailed, _ := cmd.Flags().GetBool("detailed-exitcode"); detailed || slices.Contains(args, "--detailed-exitcode") || slices.Contains(args, "--detailed-exitcode=true") {
		err = exit.Failed(err)
	}
	if limit, _ := cmd.Flags().GetDuration("timeout"); limit > 0 && errors.Is(err, context.DeadlineExceeded) && time.Since(begun) >= limit {
		err = fmt.Errorf("timed out after %s: %w", limit, err)
	}
	if errors.Is(context.Cause(ctx), errInterrupted) {
		err = errors.New("interrupted; nothing is lost, and the same command carries on from here")
	}
	for line := range strings.SplitSeq(a.explain(err).Error(), "\n") {
		_, _ = fmt.Fprintln(stderr, output.Line(line))
	}
	return exit.Code(err)
}

// explain adds the likely cause to a refused connection.
func (a *app) explain(err error) error {
	if dir, stopped := stoppedPlane(); errors.Is(err, syscall.ECONNREFUSED) && !a.flags.Named() && stopped {
		return fmt.Errorf("error: the management plane in %s is stopped; `slipway up` starts it", dir)
	}
	return fmt.Errorf("error: %w", err)
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "slipway",
		Short:         "Slipway creates, changes and deletes Kubernetes clusters from a short spec",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	a.flags.Register(root.PersistentFlags())
	root.SetOut(a.stdout)
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"This machine:", []*cobra.Command{a.up(), a.down(), a.ui(), a.doctor(), a.release(), a.driver(), a.serve()}},
		{"Clusters:", []*cobra.Command{a.validate(), a.schema(), a.plan(), a.apply(), a.get(), a.kubeconfig(), a.check(), a.image(), a.scale(), a.rollout(), a.importCluster(), a.delete()}},
		{"Upkeep:", []*cobra.Command{a.upgrade(), a.approve(), a.snapshot(), a.rotateCerts(), a.node()}},
		{"The management plane:", []*cobra.Command{a.move(), a.backup()}},
		{"Trouble:", []*cobra.Command{a.why(), a.logs(), a.retry(), a.supportBundle()}},
		{"Your own servers:", []*cobra.Command{a.convert(), a.host(), a.joinCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(a.version(), agentCommand(), planeCommand())
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		// Cobra takes an unknown subcommand for a request for help.
		if cmd.HasSubCommands() && !cmd.Runnable() {
			cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
	return root
}

func (a *app) say(format string, args ...string) { printf(a.stdout, format, args) }

// tell writes to standard error, where progress goes.
func (a *app) tell(format string, args ...string) { printf(a.stderr, format, args) }

// printf keeps what people wrote from steering the terminal.
func printf(w io.Writer, format string, args []string) {
	parts := strings.Split(format, "%s")
	for i, arg := range args {
		parts[i] += output.Line(arg)
	}
	_, _ = fmt.Fprintln(w, strings.Join(parts, ""))
}

// timeoutFlag adds --timeout, and returns what applies it to the command's context.
func timeoutFlag(cmd *cobra.Command, fallback time.Duration) func() (context.Context, context.CancelFunc) {
	limit := cmd.Flags().Duration("timeout", fallback, "how long to wait; 0 means for ever")
	return func() (context.Context, context.CancelFunc) {
		if *limit <= 0 {
			return context.WithCancel(cmd.Context())
		}
		return context.WithTimeoutCause(cmd.Context(), *limit, fmt.Errorf("timed out after %s", *limit))
	}
}
