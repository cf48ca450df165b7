// Package textfile converts text, as editors and shells save it, to plain UTF-8.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns UTF-8 text with LF line endings and no byte order mark.
// Like kubectl, it reads UTF-8, and UTF-16 that starts with a byte order mark. Unlike kubectl, it never replaces invalid bytes.
// The caller adds the file's name to an error.
func Decode(raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, err
	}
	// The UTF-16 decoder reports no errors. It writes U+FFFD for what it cannot read.
	replacement := []byte("\ufffd")
	replaced := !utf8.Valid(raw) && bytes.Contains(text, replacement) && utf8.Valid(text)

	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	// Concatenated files have a byte order mark at the start of each part.
	text = bytes.ReplaceAll(bytes.TrimLeft(text, "\ufeff"), []byte("\n\ufeff"), []byte("\n"))
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it contains NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte order mark; save the file as UTF-8")
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) {
			return nil, fmt.Errorf("line %d is not valid UTF-8; save the file as UTF-8", number)
		}
		if replaced && bytes.Contains(line, replacement) {
			return nil, fmt.Errorf("line %d is not valid UTF-16; save the file as UTF-8", number)
		}
	}
	return text, nil
}

// Read reads and decodes a file. It refuses anything that could block or never end, such as a pipe or a device.
// Its errors omit the path, and give the limit in whole MiB.
func Read(path string, limit int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("it is not a regular file of up to %d MiB", limit>>20)
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	return Decode(raw)
}
