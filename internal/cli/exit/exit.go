// Package exit maps a command's error to its exit status: 0 done, 1 failed,
// 2 bad usage or input.
package exit

import "errors"

// ErrSaid sets a command's exit status without printing an error.
var ErrSaid = errors.New("see above")

type marked struct {
	error
	code int
}

func (e marked) Unwrap() error { return e.error }

func mark(err error, code int) error {
	if err == nil {
		return nil
	}
	return marked{err, code}
}

// Failed marks err as a failure, whatever it wraps. It returns nil for nil.
func Failed(err error) error { return mark(err, 1) }

// Usage marks err as bad usage or input. It returns nil for nil.
func Usage(err error) error { return mark(err, 2) }

// Code returns the exit status for a command that ended with err.
func Code(err error) int {
	if outermost, ok := errors.AsType[marked](err); ok {
		return outermost.code
	} else if err != nil {
		return 1
	}
	return 0
}
