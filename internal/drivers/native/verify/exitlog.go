package verify

import (
	"regexp"
	"strconv"
	"strings"
)

// klogPID finds the process ID in the header of a Kubernetes component's log line.
var klogPID = regexp.MustCompile(`^[IWEF]\d{4} [\d:.]+ +(\d+) `)

// klogError finds the lines that report an error.
var klogError = regexp.MustCompile(`(?m)^[EF]\d{4} `)

// fromLastError returns a log from its last error on, or all of it if it has none.
func fromLastError(log string) string {
	errors := klogError.FindAllStringIndex(log, -1)
	if len(errors) == 0 {
		return log
	}
	return log[errors[len(errors)-1][0]:]
}

// logOfRun returns the part of a log that one process has written, or all of it if its lines do not say.
// The end of the log is its successor's, which may have nothing to complain of yet.
func logOfRun(log string, pid int) string {
	var own strings.Builder
	writer := ""
	for line := range strings.Lines(log) {
		if header := klogPID.FindStringSubmatch(line); header != nil {
			writer = header[1]
		}
		if writer == strconv.Itoa(pid) {
			own.WriteString(line)
		}
	}
	if own.Len() == 0 {
		return log
	}
	return own.String()
}
