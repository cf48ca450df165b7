package cli

import (
	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/controllers/plugins"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/service/manifest"
)

func (a *app) schema() *cobra.Command {
	cmd := &cobra.Command{
		Use: "schema", Short: "Print the JSON Schema of the resources, for an editor", Args: cobra.NoArgs,
		Example: "  slipway schema > slipway.schema.json",
	}
	withPlugins := cmd.Flags().Bool("plugins", false, "add the configs of the management cluster's plugins")
	cmd.RunE = func(*cobra.Command, []string) error {
		registry := builtin.Catalog()
		if *withPlugins {
			to, err := a.flags.Connect()
			if err == nil {
				err = plugins.Catalog(cmd.Context(), registry, to.Client, "")
			}
			if err != nil {
				return err
			}
		}
		schema, err := manifest.Schema(registry)
		if err != nil {
			return err
		}
		return output.Encode(a.stdout, output.JSON, schema)
	}
	return cmd
}
