// Package clitest runs the CLI in the test's own process.
package clitest

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"slipway.dev/slipway/internal/cli"
)

// transcript collects a command's stdout and stderr, which it may write concurrently.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

// Run returns a command's combined output and its exit code.
func Run(t testing.TB, stdin string, args ...string) (output string, code int) {
	var both transcript
	code = cli.Run(t.Context(), args, strings.NewReader(stdin), &both, &both)
	both.mu.Lock()
	defer both.mu.Unlock()
	return both.text.String(), code
}

// Want runs a command that must exit with the given code and print all the texts.
func Want(t testing.TB, stdin string, args []string, code int, texts ...string) {
	t.Helper()
	output, got := Run(t, stdin, args...)
	if got != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) }) {
		t.Fatalf("slipway %s: exit status %d, want %d with %q:\n%s", strings.Join(args, " "), got, code, texts, output)
	}
}
