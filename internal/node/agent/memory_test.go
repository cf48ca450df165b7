package agent

import (
	"slices"
	"testing"
)

func TestOnlyUnmodifiedFilePagesAreReleased(t *testing.T) {
	got := unchangedSpans(`00400000-02c35000 r-xp 00000000 fe:00 7 /opt/slipway (deleted)
Rss: 30996 kB
Anonymous: 0 kB
02c35000-05ab3000 r--p 02835000 fe:00 7 /opt/relocated
Anonymous: 8 kB
05ab3000-05bcf000 rw-p 056b3000 fe:00 7 /opt/writable
Anonymous: 0 kB
7fb025c60000-7fb026000000 r--p 00000000 00:00 0
Anonymous: 0 kB
7ffd00000000-7ffd00002000 r-xp 00000000 00:00 0 [vdso]
Anonymous: 0 kB
`)
	if want := []span{{0x400000, 0x2c35000}}; !slices.Equal(got, want) {
		t.Errorf("the spans are %x, not %x", got, want)
	}
}
