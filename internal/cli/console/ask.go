package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
)

// ErrNeedsYes means that a change needs confirmation and there is no terminal.
var ErrNeedsYes = errors.New("nothing was changed, since there is no terminal to ask on; add --yes to confirm")

// YesFlag adds --yes to a command.
func (c *Console) YesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.Yes, "yes", "y", false, "confirm without being asked; required for anything destructive when there is no terminal")
}

// Attended reports whether there is a terminal on which to ask questions.
func (c *Console) Attended() bool { return c.person() != nil }

// person returns the terminal to read answers from, or nil if there is none. It falls back to /dev/tty, since standard input may hold a file.
func (c *Console) person() io.Reader {
	if _, attended := c.terminal(); attended {
		return c.Stdin
	}
	if screen, ok := c.Stderr.(*os.File); ok && term.IsTerminal(int(screen.Fd())) {
		if keyboard, err := os.Open("/dev/tty"); err == nil {
			return keyboard
		}
	}
	return nil
}

// Confirm asks before something destructive, unless yes is true. With no terminal it fails with exit status 2.
// A piped answer does not count: whoever wrote it has not seen the question.
func (c *Console) Confirm(ctx context.Context, yes bool, question string) error {
	if yes {
		return nil
	}
	person := c.person()
	if person == nil {
		return exit.Usage(fmt.Errorf("%s\n%w", question, ErrNeedsYes))
	}
	_, _ = fmt.Fprintf(c.Stderr, "%s [y/N] ", output.Line(question))
	answers := make(chan string, 1)
	go func() {
		var answer string
		_, _ = fmt.Fscanln(person, &answer)
		answers <- strings.ToLower(answer)
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed")
}

// terminal returns the descriptor of standard input and whether it is a terminal.
func (c *Console) terminal() (int, bool) {
	file, ok := c.Stdin.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

// Passphrase returns an SSH key's passphrase from SLIPWAY_SSH_PASSPHRASE, or else prompts for it.
func (c *Console) Passphrase(path string) string {
	fd, attended := c.terminal()
	if given := os.Getenv("SLIPWAY_SSH_PASSPHRASE"); given != "" || !attended {
		return given
	}
	_, _ = fmt.Fprintf(c.Stderr, "Passphrase of %s: ", output.Line(path))
	typed, _ := term.ReadPassword(fd)
	c.Tell("")
	return string(typed)
}
