package snapshots

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/sys/atomicfile"
)

func (c commands) snapshotDecrypt() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "decrypt FILE OUTPUT",
		Short:   "Decrypt a snapshot that was downloaded from a bucket, for `slipway node restore` or etcd's own tools",
		Example: "  slipway snapshot decrypt first.snapshot plain.snapshot --key-file dev.key",
		Args:    cobra.ExactArgs(2),
	}
	keyFile := cmd.Flags().String("key-file", "", "a file with the snapshot's key")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		input, output := args[0], args[1]
		if *keyFile == "" {
			return exit.Usage(errors.New("--key-file is required"))
		}
		key, err := console.ReadValue(*keyFile)
		if err != nil {
			return err
		}
		if _, err := os.Lstat(output); err == nil {
			return exit.Usage(fmt.Errorf("%s exists; choose another name", output))
		}
		file, err := os.Open(input)
		if err != nil {
			return exit.Usage(err)
		}
		defer func() { _ = file.Close() }()
		source, err := snapshot.Open(file)
		if err != nil {
			return fmt.Errorf("%s: %w", input, err)
		}
		plain := source.Decrypted(key)
		defer func() { _ = plain.Close() }()
		if err := atomicfile.WriteFrom(output, plain, 0o600); err != nil {
			return fmt.Errorf("decrypt %s: %w", input, err)
		}
		return nil
	}
	return cmd
}
