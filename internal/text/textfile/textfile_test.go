package textfile

import (
	"strings"
	"testing"
)

func TestDecodeReadsUTF8AndMarkedUTF16AndReplacesNothing(t *testing.T) {
	for _, c := range []struct{ name, raw, want, problem string }{
		{name: "empty"},
		{name: "one byte", raw: "a", want: "a"},
		{name: "UTF-8", raw: "café\n", want: "café\n"},
		{name: "UTF-8 with its own replacement character", raw: "\ufffd", want: "\ufffd"},
		{name: "line endings", raw: "a\r\nb\rc\n", want: "a\nb\nc\n"},
		{name: "concatenated files", raw: "\ufeffa\r\n\ufeffb", want: "a\nb"},
		{name: "UTF-16LE", raw: "\xff\xfe\xe9\x00\r\x00\n\x00\x3d\xd8\x00\xde", want: "é\n😀"},
		{name: "UTF-16BE", raw: "\xfe\xff\x00\xe9\x00\n", want: "é\n"},
		{name: "Latin-1", raw: "a\ncaf\xe9\n", problem: "line 2 is not valid UTF-8"},
		{name: "Latin-1 after a UTF-8 mark", raw: "\ufeffcaf\xe9", problem: "line 1 is not valid UTF-8"},
		{name: "UTF-16 without a mark", raw: "a\x00\xe9\x00", problem: "without a byte order mark"},
		{name: "UTF-32LE", raw: "\xff\xfe\x00\x00a\x00\x00\x00", problem: "UTF-32"},
		{name: "UTF-32BE", raw: "\x00\x00\xfe\xff\x00\x00\x00a", problem: "UTF-32"},
		{name: "truncated UTF-16", raw: "\xff\xfea\x00\n\x00b", problem: "line 2 is not valid UTF-16"},
		{name: "unpaired surrogate", raw: "\xff\xfe\x3d\xd8a\x00", problem: "line 1 is not valid UTF-16"},
	} {
		got, err := Decode([]byte(c.raw))
		if string(got) != c.want || (err != nil) != (c.problem != "") || (err != nil && !strings.Contains(err.Error(), c.problem)) {
			t.Errorf("%s: got %q, %v", c.name, got, err)
		}
	}
}
