package yamltree

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"slipway.dev/slipway/internal/text/textfile"
)

// MaxBytes is the size limit of one file.
const MaxBytes = 8 << 20

// Problem is one thing that is wrong in a file.
type Problem struct {
	File string
	// Line is 0 for the file as a whole.
	Line         int
	Field, Cause string
}

func (p Problem) Error() string {
	place := p.File
	if p.Line > 0 {
		place += ":" + strconv.Itoa(p.Line)
	}
	return strings.Join(slices.DeleteFunc([]string{place, p.Field, p.Cause}, func(part string) bool { return part == "" }), ": ")
}

// Load returns a file's text as the YAML parser needs it, however it was saved.
func Load(content io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(content, MaxBytes+1))
	if len(text) > MaxBytes {
		err = fmt.Errorf("it is larger than the limit of %d MiB", MaxBytes>>20)
	}
	if err == nil {
		text, err = textfile.Decode(text)
	}
	if err == nil && json.Valid(text) {
		text = FromJSON(text)
	}
	return text, err
}

var yamlLine = regexp.MustCompile(`^yaml: (?:line ([0-9]+): )?`)

// Explain rewrites the YAML parser's error for the person who wrote the text.
func Explain(text []byte, err error) (line int, cause string) {
	cause = err.Error()
	if found := yamlLine.FindStringSubmatch(cause); found != nil {
		line, _ = strconv.Atoi(found[1])
		cause = cause[len(found[0]):]
	}
	// Do not repeat the alias's name, which may be a password that starts with *.
	if strings.HasPrefix(cause, "unknown anchor") {
		cause = "an alias names no anchor; quote a value that starts with *"
	}
	return line, "not valid YAML: " + cause + pasteHint(text, line)
}

// FromJSON rewrites JSON so that a YAML parser reads the same values from it. The result is still JSON.
func FromJSON(text []byte) []byte {
	text = jsonEscape.ReplaceAllFunc(text, forYAML)
	return notForYAML.ReplaceAllFunc(text, func(character []byte) []byte {
		code, _ := utf8.DecodeRune(character)
		return fmt.Appendf(nil, `\u%04x`, code)
	})
}

// notForYAML matches the characters that JSON allows in a string, and that YAML refuses or takes for a line break.
var notForYAML = regexp.MustCompile(`[\x{7f}-\x{9f}\x{2028}\x{2029}\x{feff}\x{fffe}\x{ffff}]`)

var jsonEscape = regexp.MustCompile(`\\u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|\\.`)

// forYAML expands the two escapes that JSON has and the YAML parser lacks: \/ and surrogate pairs.
func forYAML(escape []byte) []byte {
	var plain string
	if len(escape) == 2 && escape[1] != '/' || json.Unmarshal(slices.Concat([]byte(`"`), escape, []byte(`"`)), &plain) != nil {
		return escape
	}
	return []byte(plain)
}

// pasteHint looks for common copy-and-paste mistakes within one line of the parser's error, which is often off by one.
func pasteHint(text []byte, line int) string {
	number := 0
	for content := range bytes.Lines(text) {
		number++
		if number < line-1 || number > line+1 {
			continue
		}
		switch trimmed := bytes.TrimLeft(content, " "); {
		case bytes.HasPrefix(trimmed, []byte("\t")):
			return fmt.Sprintf("; line %d is indented with a tab, and YAML takes only spaces", number)
		case bytes.HasPrefix(trimmed, []byte("```")):
			return fmt.Sprintf("; line %d is a Markdown code fence", number)
		case bytes.ContainsRune(content, '\u00a0'):
			return fmt.Sprintf("; line %d has a no-break space where YAML needs a plain one", number)
		}
	}
	return ""
}
