package nodeconfig

import (
	"strings"
	"testing"
)

func TestOnlyKnownRevisionsAreAccepted(t *testing.T) {
	for _, c := range []struct {
		text    string
		want    Revision
		refusal string
	}{
		{text: "1", want: Revision1},
		{text: CurrentRevision.String(), want: CurrentRevision},
		{text: (CurrentRevision + 1).String(), refusal: "run a newer Slipway"},
		{text: "0", refusal: "not valid"},
		{text: "", refusal: "not valid"},
		{text: "two", refusal: "not valid"},
	} {
		got, err := ParseRevision(c.text)
		if got != c.want || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%q: got %d and %v, want %d and %q", c.text, got, err, c.want, c.refusal)
		}
	}
}

func TestEveryRevisionSaysWhatItImproves(t *testing.T) {
	for revision := Revision2; revision <= CurrentRevision; revision++ {
		if got := revision.ImprovementsSince(revision - 1); len(got) != 1 || strings.Contains(got[0], "()") {
			t.Errorf("revision %d: %q", revision, got)
		}
		if got := revision.ImprovementsSince(revision); len(got) != 0 {
			t.Errorf("revision %d improves on itself: %q", revision, got)
		}
	}
}
