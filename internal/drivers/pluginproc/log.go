package pluginproc

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"slipway.dev/slipway/internal/security/redact"
)

// The limits of a plugin's output. Excess lines are dropped and counted. Excess bytes make the plugin wait.
const (
	linesPerSecond = 20
	lineBurst      = 200
	bytesPerSecond = 4 << 20
	maxLineBytes   = 16 << 10
	// A plugin may repeat a credential after its call, so the latest are kept to be masked.
	keptSecrets = 256
)

// Log takes a plugin's output into the server's log.
type Log struct {
	entry        *logrus.Entry
	lines, bytes *rate.Limiter
	life         context.Context
	close        context.CancelFunc

	mu      sync.Mutex
	secrets []string
	files   []string
	dropped int
}

func newLog(name string) *Log {
	l := &Log{entry: logrus.WithField("driver", name), lines: rate.NewLimiter(linesPerSecond, lineBurst), bytes: rate.NewLimiter(bytesPerSecond, bytesPerSecond)}
	l.life, l.close = context.WithCancel(context.Background())
	return l
}

// Hide has values masked from now on.
func (l *Log) Hide(values ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.secrets = withLatest(l.secrets, values)
}

// HideFiles is Hide for files, which may be large and be quoted in part.
func (l *Log) HideFiles(contents ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.files = withLatest(l.files, contents)
}

// withLatest appends values to those that are kept, and drops the oldest beyond keptSecrets.
func withLatest(kept, values []string) []string {
	kept = append(slices.DeleteFunc(kept, func(s string) bool { return slices.Contains(values, s) }), values...)
	return kept[max(0, len(kept)-max(keptSecrets, len(values))):]
}

// Stream returns a writer for one of the plugin's outputs.
func (l *Log) Stream() io.Writer { return &stream{log: l} }

type stream struct {
	log  *Log
	line []byte
}

func (s *stream) Write(p []byte) (int, error) {
	// The only error is that the plugin has been stopped.
	_ = s.log.bytes.WaitN(s.log.life, min(len(p), bytesPerSecond))
	for part := range bytes.Lines(p) {
		s.line = append(s.line, part[:min(len(part), maxLineBytes-len(s.line))]...)
		if part[len(part)-1] == '\n' {
			s.log.take(bytes.TrimSpace(s.line))
			s.line = s.line[:0]
		}
	}
	return len(p), nil
}

func (l *Log) take(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(line) == 0 {
		return
	}
	if !l.lines.Allow() {
		l.dropped++
		return
	}
	entry := l.entry
	if l.dropped > 0 {
		entry, l.dropped = entry.WithField("linesDropped", l.dropped), 0
	}
	var secrets redact.Set
	secrets.Add(l.secrets...)
	for _, file := range l.files {
		secrets.AddFile(file)
	}
	// The SDK writes JSON. Any other line is taken as it is.
	var fields map[string]json.RawMessage
	var known struct{ Level, Msg string }
	if json.Unmarshal(line, &fields) != nil || json.Unmarshal(line, &known) != nil || known.Msg == "" {
		fields, known.Msg = nil, string(line)
	}
	for name, value := range fields {
		if name != "level" && name != "msg" {
			entry = entry.WithField("plugin."+secrets.Text(name), secrets.Text(string(bytes.Trim(value, `"`))))
		}
	}
	level, err := logrus.ParseLevel(cmp.Or(known.Level, "info"))
	if err != nil {
		level = logrus.InfoLevel
	}
	// At the two levels above this one, logrus would exit the server.
	entry.Log(max(level, logrus.ErrorLevel), secrets.Text(known.Msg))
}
