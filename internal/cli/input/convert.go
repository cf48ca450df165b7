package input

import (
	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/service/convert"
)

// Convert converts an RKE1 or k0sctl file, and prints what is not carried over.
func Convert(ui *console.Console, text []byte, options convert.Options) ([]byte, error) {
	result, err := convert.Convert(text, options)
	if err != nil {
		return nil, err
	}
	for _, note := range result.Notes {
		ui.Tell("%s", note.Error())
	}
	return result.YAML, nil
}
