package progress

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/cli/output"
)

// Transfers shows a progress bar for each file of a release while run is running.
func Transfers(out io.Writer, run func(release.Progress) error) error {
	if terminalOf(out) == nil {
		var mu sync.Mutex
		return run(func(name string, _ int64) release.Transfer {
			return &line{out: out, mu: &mu, name: output.Line(name), started: time.Now()}
		})
	}
	bars := mpb.New(mpb.WithOutput(out), mpb.WithWidth(30))
	defer bars.Wait()
	return run(func(name string, total int64) release.Transfer {
		label, elapsed := mpb.PrependDecorators(decor.Name(fmt.Sprintf("  %-26.26s", output.Line(name)))), decor.Elapsed(decor.ET_STYLE_GO)
		if total == 0 {
			return bar{bars.AddSpinner(0, label, mpb.AppendDecorators(elapsed))}
		}
		b := bars.AddBar(0, label, mpb.AppendDecorators(decor.Counters(decor.SizeB1024(0), "% .1f of % .1f  "), elapsed))
		// A bar that is made with its total completes by itself, before the checksum is known.
		b.SetTotal(total, false)
		return bar{b}
	})
}

type bar struct{ *mpb.Bar }

func (b bar) At(bytes int64) { b.SetCurrent(bytes) }

func (b bar) End(err error) {
	if err != nil {
		b.Abort(false)
	} else {
		b.SetTotal(-1, true)
	}
}

type line struct {
	out     io.Writer
	mu      *sync.Mutex
	name    string
	started time.Time
	bytes   atomic.Int64
}

func (l *line) At(bytes int64) { l.bytes.Store(bytes) }

func (l *line) End(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	what := "done"
	if err != nil {
		what = "stopped"
	} else if bytes := l.bytes.Load(); bytes > 0 {
		what = Size(bytes)
	}
	_, _ = fmt.Fprintf(l.out, "  %s: %s in %.1fs\n", l.name, what, time.Since(l.started).Seconds())
}

// Size writes a number of bytes for people.
func Size(bytes int64) string { return fmt.Sprintf("% .1f", decor.SizeB1024(bytes)) }
