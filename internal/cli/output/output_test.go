package output

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestACellCannotAddRowsColumnsOrEscapeSequences(t *testing.T) {
	var got strings.Builder
	err := Table(&got, []string{"NAME", "MESSAGE"}, [][]string{{"a\tb", "one\ntwo\x1b[2J"}})
	if want := "NAME   MESSAGE\na b    one two [2J\n"; err != nil || got.String() != want {
		t.Errorf("got %q: %v", got.String(), err)
	}
}

func TestStructuredOutputKeepsTextAsText(t *testing.T) {
	value := map[string]string{"version": "1.30", "when": "a < b"}
	for format, want := range map[Format]string{
		JSON: "{\n  \"version\": \"1.30\",\n  \"when\": \"a < b\"\n}\n",
		YAML: "version: \"1.30\"\nwhen: a < b\n",
	} {
		var got strings.Builder
		if err := Encode(&got, format, value); err != nil || got.String() != want {
			t.Errorf("%s: got %q: %v", format, got.String(), err)
		}
	}
}

func TestTheFlagTakesOnlyTheCommandsFormats(t *testing.T) {
	plain, wide := &cobra.Command{}, &cobra.Command{}
	AddFlag(plain)
	if err := plain.ParseFlags([]string{"-o", "wide"}); err == nil || !strings.Contains(err.Error(), "use one of json, yaml") {
		t.Errorf("a command with no wide format says %v", err)
	}
	format := AddFlag(wide, Wide)
	if err := wide.ParseFlags([]string{"-o", "wide"}); err != nil || *format != Wide || format.Structured() {
		t.Errorf("the format is %q: %v", *format, err)
	}
}
