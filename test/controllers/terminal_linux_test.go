package controllers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/internal/cli"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// screen is a command's output. It calls asked when the output shows a prompt.
type screen struct {
	text  strings.Builder
	asked func()
}

func (s *screen) Write(p []byte) (int, error) {
	if strings.Contains(string(p), "[y/N]") {
		s.asked()
	}
	return s.text.Write(p)
}

func (e *env) file(content string) string {
	name := filepath.Join(e.T.TempDir(), "a.yaml")
	e.Must(os.WriteFile(name, []byte(content), 0o600))
	return name
}

// answering runs a command whose standard input is a terminal, on which an answer has been typed.
func (e *env) answering(answer string, args ...string) (string, int) {
	return e.answeringAfter(func() {}, answer, args...)
}

// answeringAfter is like answering, but if the command prompts, it runs meanwhile before the answer is read.
func (e *env) answeringAfter(meanwhile func(), answer string, args ...string) (string, int) {
	e.T.Helper()
	return e.onTerminal(meanwhile, answer, append(args, "--kubeconfig", e.Kubeconfig, "-n", e.Namespace))
}

// typed is like answering, but adds no arguments to the command.
func (e *env) typed(answer string, args []string) (string, int) {
	return e.onTerminal(func() {}, answer, args)
}

func (e *env) onTerminal(meanwhile func(), answer string, args []string) (string, int) {
	e.T.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	e.Must(err)
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	e.Must(errors.Join(err, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	e.Must(err)
	_, err = keyboard.WriteString(answer + "\n")
	output := screen{asked: meanwhile}
	code := cli.Run(e.T.Context(), args, terminal, &output, &output)
	e.Must(errors.Join(err, terminal.Close(), keyboard.Close()))
	return output.text.String(), code
}

func TestApplyOnATerminalAsksBeforeAnythingDisruptive(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	sized := func(replicas string) string {
		return document("a", "{pools: [{name: w, replicas: "+replicas+", machine: {driver: simulated}}]}")
	}
	for _, c := range []struct {
		file, answer, want string
		asks               bool
		replicas           int32
	}{
		{sized("4"), "n", "Warning: cluster/a: test manages spec.pools[w].replicas", true, 2},
		{sized("2"), "n", "cluster/a unchanged", false, 2},
		{strings.Replace(sized("2"), "name: a", "name: a, labels: {new: label}", 1), "n", "cluster/a configured", false, 2},
		{sized("3"), "y", "Create 1 machine(s)", true, 3},
		{sized("4"), "n", "Create 1 machine(s)", false, 4},
		{sized("1"), "n", "nothing was changed", true, 4},
		{"{apiVersion: slipway.dev/v1, kind: Operation, metadata: {name: o}, spec: {clusterName: a, type: Restore, snapshot: s}}",
			"", "all writes since are lost", true, 4},
		{sized("1"), "y", "cluster/a configured", true, 1},
	} {
		output, _ := e.answering(c.answer, "apply", "-f", e.file(c.file))
		if !strings.Contains(output, c.want) || strings.Contains(output, "[y/N]") != c.asks ||
			*e.Await("a", v1.ClusterReady, "").Spec.Pools[0].Replicas != c.replicas {
			t.Errorf("%s, answered with %q:\n%s", c.file, c.answer, output)
		}
	}
}
