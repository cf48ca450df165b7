package plugins

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/await"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/security/redact"
	"slipway.dev/slipway/internal/service/drivertest"
	"slipway.dev/slipway/pkg/drivers"
)

const driverTestHelp = `Run the conformance suites on a plugin, which is killed and restarted for each call. It needs no server.
It creates a cluster or two instances at the provider, and deletes them again, also after a failure or an interrupt.

A driver that needs a config gets it from a file with either part or both:

  engine:
    version: v1.33.4
    config: {region: north}
    pools: [{name: web, replicas: 1, config: {}}]
    changed: {version: v1.34.3}         # an update: any of version, config and pools
    invalidConfig: {region: nowhere}    # one that Create must refuse permanently
  machine:
    config: {size: small}
    invalidConfig: {size: none}`

func (c commands) driverTest() *cobra.Command {
	cmd := &cobra.Command{
		Use: "test BINARY", Short: "Run the conformance suites on a plugin", Long: driverTestHelp,
		Example: "  slipway driver test ./slipway-driver-acme -f test.yaml --credential token=token.txt",
		Args:    cobra.ExactArgs(1),
	}
	limited := await.TimeoutFlag(cmd, 2*time.Hour)
	file := cmd.Flags().StringP("filename", "f", "", "the configs to test with, or - for standard input")
	keys := cmd.Flags().StringArray("credential", nil, "a key of the credential and the file with its value, as KEY=FILE; may be repeated")
	endpoint := cmd.Flags().String("endpoint", "", "the URL of the provider's API, in place of its usual one")
	c.ui.YesFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		cases, casesErr := c.readCases(*file)
		credential, err := readCredential(*keys)
		if err := errors.Join(casesErr, err); err != nil {
			return exit.Usage(err)
		}
		ctx, cancel := limited()
		defer cancel()
		plugin, err := drivertest.Start(ctx, args[0])
		if errors.Is(err, os.ErrNotExist) {
			return exit.Usage(err)
		} else if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, plugin.Close()) }()
		suites, err := plugin.Suites(cases, c.flags.Namespace, credential)
		if err != nil && *file == "" {
			return exit.Usage(fmt.Errorf("%w; give a config with -f, as --help shows", err))
		} else if err != nil {
			return exit.Usage(fmt.Errorf("%s: %w", cases.File, err))
		}
		const question = "This creates and deletes resources at the provider, which may cost money. Go on?"
		if err := c.ui.Confirm(ctx, c.ui.Yes || len(credential) == 0, question); err != nil {
			return err
		}
		return c.runSuites(drivers.WithCall(ctx, drivers.Call{Endpoint: *endpoint}), suites, credential)
	}
	return cmd
}

func (c commands) runSuites(ctx context.Context, suites []drivertest.Suite, credential drivers.Credential) (failures error) {
	var secrets redact.Set
	secrets.AddData(credential)
	for _, suite := range suites {
		checks := 0
		err := suite.Check(ctx, func(name string, check func() error) error {
			checks++
			return c.ui.Steps.Run(suite.Name+": "+name, check)
		})
		if err == nil {
			c.ui.Say("%s: all %s checks passed", suite.Name, fmt.Sprint(checks))
		} else {
			failures = errors.Join(failures, errors.New(secrets.Whole(suite.Name+": "+err.Error())))
		}
	}
	return failures
}

func (c commands) readCases(path string) (drivertest.Cases, error) {
	if path == "" {
		return drivertest.Cases{}, nil
	}
	name, text, err := c.ui.Load(path)
	if err != nil {
		return drivertest.Cases{}, err
	}
	return drivertest.ReadCases(name, text)
}

func readCredential(keys []string) (drivers.Credential, error) {
	credential := drivers.Credential{}
	for _, entry := range keys {
		key, path, _ := strings.Cut(entry, "=")
		// The error leaves out the path, which may be the value itself by mistake.
		info, err := os.Stat(path)
		if key == "" || path == "" {
			return nil, errors.New("--credential takes KEY=FILE")
		} else if err != nil || !info.Mode().IsRegular() || info.Size() > 1<<20 {
			return nil, fmt.Errorf("--credential %s: what follows = must name a plain file of up to 1 MiB, which holds the value", key)
		}
		if credential[key], err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	return credential, nil
}
