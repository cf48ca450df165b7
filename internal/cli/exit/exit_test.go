package exit

import (
	"errors"
	"fmt"
	"testing"
)

func TestTheOutermostMarkDecidesTheExitStatus(t *testing.T) {
	cause := errors.New("cause")
	for name, c := range map[string]struct {
		err  error
		want int
	}{
		"no error":                   {Usage(Failed(nil)), 0},
		"an unmarked error":          {cause, 1},
		"wrapped bad input":          {fmt.Errorf("file: %w", Usage(cause)), 2},
		"a failure around bad input": {Failed(Usage(cause)), 1},
		"bad input around a failure": {Usage(Failed(cause)), 2},
	} {
		if got := Code(c.err); got != c.want {
			t.Errorf("%s: status %d, want %d", name, got, c.want)
		}
	}
}
