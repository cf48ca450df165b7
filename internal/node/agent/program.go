package agent

import (
	"context"
	"io"
	"os"
)

// ReadProgram implements agentapi.ProgramReader.
func (a *Agent) ReadProgram(_ context.Context, use func(io.Reader) error) error {
	// A sandbox node loses its blob together with the server's cache, and the running binary stays readable.
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }()
	return use(program)
}
