package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/convert"
	"slipway.dev/slipway/internal/yamltree"
)

func (a *app) convert() *cobra.Command {
	return &cobra.Command{
		Use:   "convert FILE",
		Short: "Print an RKE1 cluster.yml or a k0sctl.yaml as Slipway's resources",
		Long: "Print an RKE1 cluster.yml or a k0sctl.yaml as Slipway's resources, and on standard error what is not carried over. " +
			"The output holds the file's passwords and your SSH keys, as Secrets. Nothing is dialled or run.",
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			name, text, err := a.load(args[0])
			if err == nil {
				text, err = a.convertText(name, text)
			}
			if err != nil {
				return exit.Usage(err)
			}
			_, err = a.stdout.Write(text)
			return err
		},
	}
}

// load reads a file, or standard input for -.
func (a *app) load(path string) (name string, text []byte, err error) {
	name, content := "standard input", a.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", nil, err
		}
		defer func() { _ = file.Close() }()
		name, content = path, file
	}
	if text, err = yamltree.Load(content); err != nil {
		err = fmt.Errorf("%s: %w", name, err)
	}
	return name, text, err
}

func (a *app) convertText(name string, text []byte) ([]byte, error) {
	result, err := convert.Convert(text, convert.Options{Path: name, Passphrase: a.passphrase})
	if err != nil {
		return nil, err
	}
	for _, note := range result.Notes {
		a.tell("%s", note.Error())
	}
	return result.YAML, nil
}

// terminal returns the descriptor of standard input if a person is there.
func (a *app) terminal() (int, bool) {
	file, ok := a.stdin.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

// passphrase comes from SLIPWAY_SSH_PASSPHRASE, or else from the person.
func (a *app) passphrase(path string) string {
	fd, attended := a.terminal()
	if given := os.Getenv("SLIPWAY_SSH_PASSPHRASE"); given != "" || !attended {
		return given
	}
	_, _ = fmt.Fprintf(a.stderr, "Passphrase of %s: ", output.Line(path))
	typed, _ := term.ReadPassword(fd)
	a.tell("")
	return string(typed)
}
