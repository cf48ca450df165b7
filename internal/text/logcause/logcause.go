// Package logcause finds, in a process's log, why the process has exited.
package logcause

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	// SearchedLines is how much of a log's end to pass in, so that the cause is not hidden behind a stack trace.
	SearchedLines = 2000

	causeLines   = 3
	excerptLines = 10
	maxLineBytes = 600
)

var (
	// fatalLine matches how Go's flag packages and runtime, cobra, klog, logrus and zap announce an exit.
	fatalLine = regexp.MustCompile(`^(Error|error|panic|fatal error): |^F\d{4} |^invalid (value|argument|boolean value) "|` +
		`unknown (shorthand )?flag|flag provided but not defined|"command failed"|level=(fatal|panic)|^(fatal|panic): `)
	usageLine = regexp.MustCompile(`^(Usage|USAGE|usage)( of .*)?:`)
	// stackLine matches a goroutine's heading, a call and a source position in one of Go's stack traces.
	stackLine = regexp.MustCompile(`^goroutine \d+ .*\[.*\]:$|^created by \S+|^[\w./%\[\]()*-]+\(.*\)$|^\s+\S+\.(go|s):\d+|^\[signal |^\.\.\.`)
	// multiLineValue matches how klog writes a value with line breaks: indented, between "=<" and a line that starts with " >".
	multiLineValue = regexp.MustCompile(`=<\n((?:\t.*\n)*) >`)
	klogHeader     = regexp.MustCompile(`^[IWEF]\d{4} [\d:.]+ +\d+ \S+\] `)
)

// Cause returns, as one line, the log's lines that announce an exit, or else its last lines.
func Cause(log string) string {
	var fatal, plain []string
	inUsage := false
	for _, line := range entries(log) {
		inUsage = inUsage || usageLine.MatchString(line) && len(plain) > 0
		// A pattern that is not anchored would match the flags' descriptions, which are indented.
		indented := unicode.IsSpace(rune(line[0]))
		text := Printable(klogHeader.ReplaceAllString(strings.TrimSpace(line), ""))
		if !indented && fatalLine.MatchString(line) {
			fatal = append(fatal, text)
		}
		if !inUsage {
			plain = append(plain, text)
		}
	}
	if len(fatal) == 0 {
		return strings.Join(last(plain, causeLines), " | ")
	}
	return strings.Join(last(slices.Compact(fatal), causeLines), " | ")
}

// Excerpt returns the log's last lines, without stack traces.
func Excerpt(log string) string {
	var excerpt strings.Builder
	for _, line := range last(entries(log), excerptLines) {
		excerpt.WriteString(Printable(line) + "\n")
	}
	return excerpt.String()
}

// entries returns one line for each entry of a log, and none for its stack traces.
func entries(log string) (lines []string) {
	log = multiLineValue.ReplaceAllStringFunc(log, func(value string) string {
		words := strings.Fields(multiLineValue.FindStringSubmatch(value)[1])
		return `="` + strings.Join(words, " ") + `"`
	})
	for line := range strings.Lines(log) {
		line = strings.TrimRightFunc(line, unicode.IsSpace)
		if line != "" && !stackLine.MatchString(line) {
			lines = append(lines, withoutJSON(line))
		}
	}
	return lines
}

// withoutJSON reduces one of etcd's JSON entries to its level, message and error, which drops its stack trace.
func withoutJSON(line string) string {
	var entry struct{ Level, Msg, Error string }
	if json.Unmarshal([]byte(line), &entry) != nil || entry.Msg == "" {
		return line
	}
	return strings.TrimSuffix(cmp.Or(entry.Level, "info")+": "+entry.Msg+": "+entry.Error, ": ")
}

func last(lines []string, count int) []string { return lines[max(0, len(lines)-count):] }

// Printable makes a process's output short and safe for one line of a status.
func Printable(line string) string {
	if len(line) > maxLineBytes {
		line = strings.ToValidUTF8(line[:maxLineBytes], "") + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, line)
}
