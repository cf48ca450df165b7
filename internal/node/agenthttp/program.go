package agenthttp

import (
	"context"
	"io"
	"net/http"

	"slipway.dev/slipway/internal/node/agentapi"
)

// ReadProgram implements agentapi.ProgramReader.
func (c *Client) ReadProgram(ctx context.Context, use func(io.Reader) error) error {
	return c.exchange(ctx, "read-program", nil, use)
}

// serveProgram may end early in silence, since the reader checks the digest.
func serveProgram(reader agentapi.ProgramReader) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err := reader.ReadProgram(r.Context(), func(program io.Reader) error {
			_, _ = io.Copy(w, program)
			return nil
		})
		if err != nil {
			answer(w, nothing{}, err)
		}
	}
}
