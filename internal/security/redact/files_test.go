package redact

import (
	"strings"
	"testing"
)

func TestALineOfASecretFileIsMaskedWhateverTheFilesSize(t *testing.T) {
	var set Set
	set.AddFile(strings.Repeat("# a comment\n", 50000) + "sesame-open-sesame,ada,1\n")
	if got := set.Text(`record "sesame-open-sesame" of ada is bad`); got != `record "[redacted]" of ada is bad` {
		t.Error(got)
	}
}
