package cli

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"slipway.dev/slipway/internal/cli/convert"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/security/hostkey"
	"slipway.dev/slipway/internal/text/yamltree"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func (a *app) convert() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "convert FILE",
		Short: "Print an RKE1 cluster.yml or a k0sctl.yaml as Slipway's resources",
		Long: "Print an RKE1 cluster.yml or a k0sctl.yaml as Slipway's resources, and on standard error what is not carried over. " +
			"The output holds the file's passwords and your SSH keys, as Secrets. Hosts get their keys from known_hosts. Nothing is dialled or run.",
		Args: cobra.ExactArgs(1),
	}
	loadKnown := knownHostsFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		known, err := loadKnown()
		if err != nil {
			return err
		}
		var unknown []string
		hostKey := func(login v1.SSHLogin) string {
			key := known.HostKey(hostkey.Address(login))
			if key == "" && !slices.Contains(unknown, login.Address) {
				unknown = append(unknown, login.Address)
			}
			return key
		}
		name, text, err := a.load(args[0])
		if err == nil {
			text, err = a.convertWith(text, convert.Options{Path: name, Passphrase: a.passphrase, HostKey: hostKey})
		}
		if err != nil {
			return exit.Usage(err)
		}
		if len(unknown) > 0 {
			a.tell("known_hosts has no key for %s. `slipway apply` verifies them; for kubectl, set hostKey on their Hosts.", conditions.List(unknown, ", "))
		}
		_, err = a.stdout.Write(text)
		return err
	}
	return cmd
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

// convertText leaves out the host keys, which are verified against the servers when the result is applied.
func (a *app) convertText(name string, text []byte) ([]byte, error) {
	return a.convertWith(text, convert.Options{Path: name, Passphrase: a.passphrase})
}

func (a *app) convertWith(text []byte, options convert.Options) ([]byte, error) {
	result, err := convert.Convert(text, options)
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
