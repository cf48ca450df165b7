// Package await waits for resources to reach a state, and shows what they are waiting for.
package await

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/cli/console"
	"slipway.dev/slipway/internal/cli/target"
)

// Waiter waits on behalf of one command.
type Waiter struct {
	ui    *console.Console
	flags *target.Flags
}

// New returns a Waiter. The flags complete the commands that it suggests.
func New(ui *console.Console, flags *target.Flags) Waiter { return Waiter{ui: ui, flags: flags} }

// TimeoutFlag adds --timeout, and returns a function that applies it to the command's context.
func TimeoutFlag(cmd *cobra.Command, fallback time.Duration) func() (context.Context, context.CancelFunc) {
	limit := cmd.Flags().Duration("timeout", fallback, "how long to wait; 0 means no limit")
	return func() (context.Context, context.CancelFunc) {
		if *limit <= 0 {
			return context.WithCancel(cmd.Context())
		}
		return context.WithTimeoutCause(cmd.Context(), *limit, fmt.Errorf("timed out after %s", *limit))
	}
}

// LongTimeout is the default timeout for work that goes from node to node.
const LongTimeout = 6 * time.Hour

// Poll calls look until it reports nothing left to wait for. It retries errors, such as those of an API server that is down.
func (w Waiter) Poll(ctx context.Context, look func() (waiting string, err error)) error {
	last := ""
	for started := time.Now(); ; {
		waiting, err := look()
		_, final := errors.AsType[finalError](err)
		switch {
		case final || apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
			return err
		case err == nil && waiting == "":
			return nil
		case err == nil:
			last = waiting
		case ctx.Err() == nil:
			last = err.Error()
		}
		w.ui.Steps.Detail(last)
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %s", context.Cause(ctx), last)
		case <-time.After(min(100*time.Millisecond+time.Since(started)/200, 2*time.Second)):
		}
	}
}

type finalError struct{ error }

// Final marks an error that more waiting will not resolve, so that Poll returns it at once.
func Final(err error) error { return finalError{err} }
