// Package progress shows long work: live on a terminal, and as plain lines elsewhere.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"slipway.dev/slipway/internal/cli/output"
)

// detailEvery is the interval between the lines about one step where they cannot be redrawn.
const detailEvery = 2 * time.Second

// Steps shows one step at a time, each with how long it took.
type Steps struct {
	out io.Writer
	// terminal is nil unless out is one.
	terminal *os.File

	mu           sync.Mutex
	name, detail string
	shown        string
	shownAt      time.Time
	started      time.Time
	stop         func()
}

func terminalOf(out io.Writer) *os.File {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return file
	}
	return nil
}

// New returns Steps that write to out.
func New(out io.Writer) *Steps { return &Steps{out: out, terminal: terminalOf(out)} }

// Run shows a step for as long as run takes.
func (s *Steps) Run(name string, run func() error) error {
	s.begin(name)
	err := run()
	s.end(err)
	return err
}

// Detail sets the text that is shown beside the current step.
func (s *Steps) Detail(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.detail = output.Line(text)
}

func (s *Steps) begin(name string) {
	s.name, s.detail, s.shown, s.started, s.shownAt = output.Line(name), "", "", time.Now(), time.Now()
	if s.terminal == nil {
		_, _ = fmt.Fprintf(s.out, "%s ...\n", s.name)
	}
	quit, done := make(chan struct{}), make(chan struct{})
	s.stop = func() {
		close(quit)
		<-done
	}
	go func() {
		defer close(done)
		for frame := 0; ; frame++ {
			s.draw(frame)
			select {
			case <-quit:
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	}()
}

func (s *Steps) elapsed() string { return fmt.Sprintf("%.1fs", time.Since(s.started).Seconds()) }

func (s *Steps) draw(frame int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.terminal == nil {
		if s.detail != "" && s.detail != s.shown && time.Since(s.shownAt) > detailEvery {
			s.shown, s.shownAt = s.detail, time.Now()
			_, _ = fmt.Fprintf(s.out, "  %s: %s\n", s.elapsed(), s.detail)
		}
		return
	}
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	line := []rune(fmt.Sprintf("%c %s  %s  %s", spinner[frame%len(spinner)], s.name, s.elapsed(), s.detail))
	// A line that wraps cannot be redrawn.
	if width, _, err := term.GetSize(int(s.terminal.Fd())); err == nil && width > 2 && len(line) >= width {
		line = append(line[:width-2], '…')
	}
	_, _ = fmt.Fprintf(s.out, "\r%s\x1b[K", string(line))
}

func (s *Steps) end(err error) {
	s.stop()
	mark, word := "✓", "done"
	if err != nil {
		mark, word = "✗", "failed"
	}
	if s.terminal != nil {
		_, _ = fmt.Fprintf(s.out, "\r%s %s  %s\x1b[K\n", mark, s.name, s.elapsed())
	} else {
		_, _ = fmt.Fprintf(s.out, "%s: %s in %s\n", s.name, word, s.elapsed())
	}
}
