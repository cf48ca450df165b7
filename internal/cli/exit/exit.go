// Package exit maps a command's error to its exit status: 0 done, 1 failed,
// 2 bad usage or input.
package exit

import "errors"

// ErrSaid gives a command its exit status when it has nothing more to say.
var ErrSaid = errors.New("see above")

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usage marks err as bad usage or input. It returns nil for nil.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// Code returns the exit status for a command that ended with err.
func Code(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.As(err, &usageError{}):
		return 2
	default:
		return 1
	}
}
