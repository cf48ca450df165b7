package management

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/service/transfer"
	"slipway.dev/slipway/internal/sys/atomicfile"
)

const (
	minPassphraseLength = 12
	// maxScryptWorkFactor limits the memory that a file can demand to 1 GiB.
	maxScryptWorkFactor = 20
)

func (c commands) backup() *cobra.Command {
	cmd := &cobra.Command{Use: "backup", Short: "Write and restore the whole management state as one encrypted file"}
	cmd.AddCommand(c.backupCreate(), c.backupShow(), c.backupRestore())
	return cmd
}

func (c commands) backupPassphrase(file string) (string, error) {
	name, text, err := c.ui.Load(file)
	if err != nil {
		return "", err
	}
	passphrase := strings.TrimRight(string(text), "\r\n")
	if len(passphrase) < minPassphraseLength || strings.ContainsAny(passphrase, "\r\n") {
		return "", fmt.Errorf("%s: a passphrase is one line of at least %d characters", name, minPassphraseLength)
	}
	return passphrase, nil
}

func (c commands) recipients(passphraseFile string, keys []string) (all []age.Recipient, err error) {
	if passphraseFile != "" {
		passphrase, err := c.backupPassphrase(passphraseFile)
		if err != nil {
			return nil, err
		}
		recipient, err := age.NewScryptRecipient(passphrase)
		return []age.Recipient{recipient}, err
	}
	// The parser's error would quote a private key that was given by mistake.
	if all, err = age.ParseRecipients(strings.NewReader(strings.Join(keys, "\n"))); err != nil {
		return nil, errors.New("--recipient: it must be a public key that starts with age1")
	}
	return all, nil
}

func (c commands) backupCreate() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create FILE",
		Short:   "Write the state of all namespaces to a file, or with - to standard output",
		Example: "  slipway backup create slipway.age --passphrase-file passphrase",
		Args:    cobra.ExactArgs(1),
	}
	passphraseFile := cmd.Flags().String("passphrase-file", "", "a file with the passphrase, or - for standard input")
	keys := cmd.Flags().StringArray("recipient", nil, "an age public key that can read the backup; may be repeated")
	cmd.MarkFlagsOneRequired("passphrase-file", "recipient")
	cmd.MarkFlagsMutuallyExclusive("passphrase-file", "recipient")
	limited := await.TimeoutFlag(cmd, 10*time.Minute)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		recipients, err := c.recipients(*passphraseFile, *keys)
		if screen, ok := c.ui.Stdout.(*os.File); ok && args[0] == "-" && term.IsTerminal(int(screen.Fd())) {
			err = errors.New("standard output is a terminal; name a file")
		}
		if err != nil {
			return exit.Usage(err)
		}
		ctx, cancel := limited()
		defer cancel()
		from, err := c.flags.Connect()
		if err != nil {
			return err
		}
		backup, err := transfer.Take(ctx, from.Client)
		if err != nil {
			return err
		}
		if args[0] == "-" {
			return backup.Write(c.ui.Stdout, recipients...)
		}
		var sealed bytes.Buffer
		if err := backup.Write(&sealed, recipients...); err != nil {
			return err
		}
		if err := atomicfile.WriteFrom(args[0], &sealed, 0o600); err != nil {
			return err
		}
		c.ui.Say("%s written; clusters: %s, resources: %s", args[0], strconv.Itoa(len(backup.Clusters())), strconv.Itoa(len(backup.Objects)))
		return nil
	}
	return cmd
}

func (c commands) identities(passphraseFile, identityFile string) ([]age.Identity, error) {
	if passphraseFile != "" {
		passphrase, err := c.backupPassphrase(passphraseFile)
		if err != nil {
			return nil, err
		}
		identity, err := age.NewScryptIdentity(passphrase)
		if err == nil {
			identity.SetMaxWorkFactor(maxScryptWorkFactor)
		}
		return []age.Identity{identity}, err
	}
	name, text, err := c.ui.Load(identityFile)
	if err != nil {
		return nil, err
	}
	all, err := age.ParseIdentities(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("%s: it must hold a private key that starts with AGE-SECRET-KEY-", name)
	}
	return all, nil
}

// backupFlags adds the flags that decrypt a backup, and returns a function that reads one.
func (c commands) backupFlags(cmd *cobra.Command) func(file string) (*transfer.Backup, error) {
	passphraseFile := cmd.Flags().String("passphrase-file", "", "a file with the passphrase, or - for standard input")
	identityFile := cmd.Flags().String("identity-file", "", "a file with an age private key, or - for standard input")
	cmd.MarkFlagsOneRequired("passphrase-file", "identity-file")
	cmd.MarkFlagsMutuallyExclusive("passphrase-file", "identity-file")
	return func(name string) (*transfer.Backup, error) {
		if name == "-" && *passphraseFile+*identityFile == "-" {
			return nil, exit.Usage(errors.New("standard input cannot hold both the backup and its key"))
		}
		identities, err := c.identities(*passphraseFile, *identityFile)
		if err != nil {
			return nil, exit.Usage(err)
		}
		sealed := io.NopCloser(c.ui.Stdin)
		if name != "-" {
			if sealed, err = os.Open(name); err != nil {
				return nil, exit.Usage(err)
			}
		}
		defer func() { _ = sealed.Close() }()
		backup, err := transfer.Read(sealed, identities...)
		if err != nil {
			return nil, exit.Usage(fmt.Errorf("%s: %w", name, err))
		}
		return backup, nil
	}
}

func (c commands) backupShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show FILE", Short: "Check that a backup can be decrypted and is complete, and list its clusters", Args: cobra.ExactArgs(1)}
	read := c.backupFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		backup, err := read(args[0])
		if err != nil {
			return err
		}
		c.ui.Say("Taken at %s by Slipway %s; resources: %s", backup.TakenAt.Format(time.RFC3339), backup.Slipway, strconv.Itoa(len(backup.Objects)))
		var rows [][]string
		for _, cluster := range backup.Clusters() {
			phase, _, _ := unstructured.NestedString(cluster.Object, "status", "phase")
			version, _, _ := unstructured.NestedString(cluster.Object, "status", "version")
			rows = append(rows, []string{cluster.GetNamespace(), cluster.GetName(), phase, version})
		}
		return output.Table(c.ui.Stdout, []string{"NAMESPACE", "NAME", "PHASE", "VERSION"}, rows)
	}
	return cmd
}

func (c commands) backupRestore() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Restore a backup into a management cluster, and manage its clusters from there",
		Long: "Create the resources of a backup that a management cluster lacks. A cluster is managed once the server has reached its nodes " +
			"and found that they match the backup. From then on they refuse the management cluster that the backup came from.",
		Args: cobra.ExactArgs(1),
	}
	read := c.backupFlags(cmd)
	force := cmd.Flags().Bool("force", false, "also manage clusters with nodes that are unreachable, or have changed since the backup")
	abort := cmd.Flags().Bool("abort", false, "remove the clusters that a restore has left paused, touching no node")
	cmd.MarkFlagsMutuallyExclusive("force", "abort")
	patience := reachTimeoutFlag(cmd, "how long the server may take to reach every agent")
	limited := await.TimeoutFlag(cmd, 30*time.Minute)
	c.ui.YesFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		backup, err := read(args[0])
		if err != nil {
			return err
		}
		ctx, cancel := limited()
		defer cancel()
		to, err := c.flags.Connect()
		if err != nil {
			return err
		}
		restorer := transfer.Restorer{To: to.Client, Patience: *patience, Force: *force, Progress: c.ui.Steps}
		if *abort {
			return restorer.Abort(ctx, backup)
		}
		question := fmt.Sprintf("Restore the backup of %s into %s? The management cluster that it came from must be off.",
			backup.TakenAt.Format(time.RFC3339), to.Config.Host)
		if err := c.ui.Confirm(ctx, c.ui.Yes, question); err != nil {
			return err
		}
		outcome, err := restorer.Restore(ctx, backup)
		for _, name := range outcome.Kept {
			c.ui.Tell("%s differs from the backup, and was kept", name)
		}
		for _, name := range outcome.Present {
			c.ui.Say("%s was here already, and is unchanged", name)
		}
		for _, name := range outcome.Restored {
			c.ui.Say("%s restored", name)
		}
		if errors.Is(err, transfer.ErrHeld) {
			return fmt.Errorf("%w\nFix that and run this again, restore a newer backup, or give --force or --abort", err)
		}
		return err
	}
	return cmd
}
