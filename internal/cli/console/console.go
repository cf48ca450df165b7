// Package console is a command's input and output: results, progress, questions and the files that it reads.
package console

import (
	"fmt"
	"io"
	"strings"

	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/cli/progress"
)

// Console holds a command's standard streams.
type Console struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Steps          *progress.Steps
	// Yes is the value of --yes.
	Yes bool
}

// New returns a Console that shows progress on stderr.
func New(stdin io.Reader, stdout, stderr io.Writer) *Console {
	return &Console{Stdin: stdin, Stdout: stdout, Stderr: stderr, Steps: progress.New(stderr)}
}

// Say writes a line to standard output, where results go.
func (c *Console) Say(format string, args ...string) { Printf(c.Stdout, format, args) }

// Tell writes to standard error, where progress goes.
func (c *Console) Tell(format string, args ...string) { Printf(c.Stderr, format, args) }

// Printf writes a line. It replaces control characters in the arguments, so that they cannot control the terminal. The only verb is %s.
func Printf(w io.Writer, format string, args []string) {
	parts := strings.Split(format, "%s")
	for i, arg := range args {
		parts[i] += output.Line(arg)
	}
	_, _ = fmt.Fprintln(w, strings.Join(parts, ""))
}
