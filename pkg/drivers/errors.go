package drivers

import (
	"errors"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// The kinds of error that callers tell apart, with errors.Is. Any other error
// is transient and is tried again after a delay.
var (
	// ErrAlreadyExists from Create makes the caller go on to Update.
	ErrAlreadyExists = errors.New("already exists")
	// ErrNotFound means that the provider confirmed that the thing does not
	// exist. A failed or empty listing is not that.
	ErrNotFound = errors.New("not found")
	// ErrInvalidConfig is terminal: only an edit can help.
	ErrInvalidConfig = errors.New("invalid configuration")
)

// InvalidConfig marks err as ErrInvalidConfig and keeps its text.
func InvalidConfig(err error) error { return &markedError{error: err, kind: ErrInvalidConfig} }

type markedError struct {
	error
	kind error
}

func (e *markedError) Unwrap() []error { return []error{e.error, e.kind} }

// RetryAfterError is a refusal that names when to try again. It is not a failure.
type RetryAfterError struct {
	Err   error
	After time.Duration
}

func (e *RetryAfterError) Error() string { return e.Err.Error() }

// Unwrap returns the provider's error.
func (e *RetryAfterError) Unwrap() error { return e.Err }

// RetryAfter marks err as a refusal that ends after a delay.
func RetryAfter(after time.Duration, err error) error {
	return &RetryAfterError{Err: err, After: after}
}

// ProcessError is a failure that is caused by one process on one machine.
type ProcessError struct {
	Err              error
	Machine, Process string
	// Log holds the last lines that the process wrote before it failed.
	Log string
}

func (e *ProcessError) Error() string { return e.Err.Error() }

// Unwrap returns the failure.
func (e *ProcessError) Unwrap() error { return e.Err }

// ExplainedError is a failure whose reason and remedy are known.
type ExplainedError struct {
	Err error
	// Wait has the reason, the machine and the remedy. The failure itself gives the rest.
	Wait v1.Wait
}

func (e *ExplainedError) Error() string { return e.Err.Error() }

// Unwrap returns the failure.
func (e *ExplainedError) Unwrap() error { return e.Err }

// Explain adds a reason and a remedy to an error, and keeps its text and its kind.
func Explain(err error, wait v1.Wait) error { return &ExplainedError{Err: err, Wait: wait} }
