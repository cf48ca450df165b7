package resources

import (
	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/manifest"
)

func (c commands) schema() *cobra.Command {
	cmd := &cobra.Command{
		Use: "schema", Short: "Print the JSON Schema of the resources, for an editor", Args: cobra.NoArgs,
		Example: "  slipway schema > slipway.schema.json",
	}
	withPlugins := cmd.Flags().Bool("plugins", false, "add the configs of the management cluster's plugins")
	cmd.RunE = func(*cobra.Command, []string) error {
		registry := builtin.Catalog()
		if *withPlugins {
			to, err := c.flags.Connect()
			if err == nil {
				registry, err = service.Drivers(cmd.Context(), to.Client, "")
			}
			if err != nil {
				return err
			}
		}
		schema, err := manifest.Schema(registry)
		if err != nil {
			return err
		}
		return output.Encode(c.ui.Stdout, output.JSON, schema)
	}
	return cmd
}
