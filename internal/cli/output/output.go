// Package output writes a command's results as a table, JSON or YAML.
package output

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/text/yamltree"
)

// Format is the value of -o.
type Format string

// The formats. Without -o, the format is empty and the output is text.
const (
	Wide Format = "wide"
	JSON Format = "json"
	YAML Format = "yaml"
)

// Structured reports whether the format is machine-readable.
func (f Format) Structured() bool { return f == JSON || f == YAML }

type formatFlag struct {
	format  *Format
	allowed []string
}

func (f formatFlag) String() string { return string(*f.format) }
func (f formatFlag) Type() string   { return "format" }
func (f formatFlag) Set(value string) error {
	if !slices.Contains(f.allowed, value) {
		return fmt.Errorf("use one of %s", strings.Join(f.allowed, ", "))
	}
	*f.format = Format(value)
	return nil
}

// AddFlag gives a command the -o flag, which takes json, yaml and any more that are named.
func AddFlag(cmd *cobra.Command, more ...Format) *Format {
	flag := formatFlag{format: new(Format), allowed: []string{string(JSON), string(YAML)}}
	for _, format := range more {
		flag.allowed = append(flag.allowed, string(format))
	}
	cmd.Flags().VarP(flag, "output", "o", "output format: "+strings.Join(flag.allowed, ", "))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(flag.allowed, cobra.ShellCompDirectiveNoFileComp)))
	return flag.format
}

// Encode writes a value as YAML if that is the format, else as JSON.
func Encode[T any](w io.Writer, format Format, value T) error {
	if format == YAML {
		text, err := json.Marshal(value)
		if err == nil {
			text, err = yaml.JSONToYAML(yamltree.FromJSON(text))
		}
		if err != nil {
			return err
		}
		_, err = w.Write(text)
		return err
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w, rawControl.ReplaceAllStringFunc(text.String(), escapeInJSON))
	return err
}

// rawControl matches the control characters that encoding/json does not escape. Some of them start an escape sequence in a terminal.
var rawControl = regexp.MustCompile(`[\x7f-\x9f]`)

func escapeInJSON(character string) string {
	r, _ := utf8.DecodeRuneInString(character)
	return fmt.Sprintf(`\u%04x`, r)
}

// Table writes aligned columns.
func Table(w io.Writer, header []string, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, row := range append([][]string{header}, rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Line(cell)
		}
		if _, err := fmt.Fprintln(table, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// Line makes text safe to show on one line of a terminal: control characters become spaces.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
