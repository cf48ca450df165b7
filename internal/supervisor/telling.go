package supervisor

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	// lastWordsBytes holds the API server's usage text several times over.
	lastWordsBytes  = 512 << 10
	maxTellingLines = 3
	maxLineBytes    = 600
)

// fatalLine matches how Go's flag packages and runtime, cobra, klog, logrus and zap announce an end.
var fatalLine = regexp.MustCompile(`^(Error|error|panic|fatal error): |^F\d{4} |^invalid (value|argument|boolean value) "|` +
	`unknown (shorthand )?flag|flag provided but not defined|"command failed"|level=(fatal|panic)|"level":"(fatal|panic)"`)

var usageLine = regexp.MustCompile(`^(Usage|USAGE|usage)( of .*)?:`)

// tellingLines picks what explains an exit: the lines that announce one, or
// else the last before any usage text.
func tellingLines(log string) []string {
	var fatal, plain []string
	inUsage := false
	for line := range strings.Lines(log) {
		inUsage = inUsage || usageLine.MatchString(line) && len(plain) > 0
		indented := line[0] == ' ' || line[0] == '\t'
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if !indented && fatalLine.MatchString(line) {
			fatal = append(fatal, line)
		}
		if !inUsage {
			plain = append(plain, line)
		}
	}
	lines := slices.Compact(fatal)
	if len(lines) == 0 {
		lines = plain
	}
	lines = lines[max(0, len(lines)-maxTellingLines):]
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return lines
}

// printable makes a program's output short and safe for one line of a status.
func printable(line string) string {
	if len(line) > maxLineBytes {
		line = line[:maxLineBytes] + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, line)
}
