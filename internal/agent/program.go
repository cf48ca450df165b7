package agent

import (
	"context"
	"io"
	"os"
)

// ReadProgram implements agentapi.ProgramReader.
func (a *Agent) ReadProgram(_ context.Context, use func(io.Reader) error) error {
	path, _ := a.blobPath(a.options.SHA256)
	program, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }()
	return use(program)
}
