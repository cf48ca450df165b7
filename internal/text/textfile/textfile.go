// Package textfile turns text as editors and shells save it into plain UTF-8.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// Decode returns UTF-8 text with LF line ends and no byte order mark. It reads
// UTF-8, and UTF-16 and UTF-32 in either byte order.
func Decode(raw []byte) ([]byte, error) {
	if wide, width := detect(raw); wide != nil {
		if len(raw)%width != 0 {
			return nil, fmt.Errorf("it starts as UTF-%d but ends in the middle of a character; save it as UTF-8", width*8)
		}
		var err error
		if raw, err = wide.NewDecoder().Bytes(raw); err != nil {
			return nil, fmt.Errorf("it is not valid UTF-%d: %w", width*8, err)
		}
	}
	text := bytes.ReplaceAll(raw, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	// Files that were joined have a mark at the start of each part.
	text = bytes.ReplaceAll(bytes.TrimLeft(text, "\ufeff"), []byte("\n\ufeff"), []byte("\n"))
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it holds NUL bytes, so it is not a text file")
	}
	if !utf8.Valid(text) {
		line := 0
		for content := range bytes.Lines(text) {
			if line++; !utf8.Valid(content) {
				break
			}
		}
		return nil, fmt.Errorf("line %d is not valid UTF-8; save the file as UTF-8", line)
	}
	return text, nil
}

// detect goes by the byte order mark, or else by the zeros in a first character that is ASCII.
func detect(raw []byte) (wide encoding.Encoding, width int) {
	starts := func(prefix string) bool { return bytes.HasPrefix(raw, []byte(prefix)) }
	switch {
	case len(raw) < 2:
		return nil, 0
	case starts("\xff\xfe\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM), 4
	case starts("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM), 4
	case starts("\xff\xfe"), raw[0] != 0 && raw[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), 2
	case starts("\xfe\xff"), raw[0] == 0 && raw[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), 2
	}
	return nil, 0
}

// Read returns a file's text. It refuses what could block or never end, such as a pipe or a device. Its errors leave out the path,
// and give the limit in whole MiB.
func Read(path string, limit int64) ([]byte, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, errors.Unwrap(err)
	} else if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("it is not a plain file of up to %d MiB", limit>>20)
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	return Decode(raw)
}
