package agentapi

import (
	"context"
	"io"
)

// ProgramReader is an Agent that hands over its own program, for a server whose cache lacks it.
type ProgramReader interface {
	ReadProgram(ctx context.Context, use func(io.Reader) error) error
}
