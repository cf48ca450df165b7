package service

import (
	"errors"
	"fmt"
)

// The kinds of refusal, for errors.Is.
var (
	// ErrInvalid means that the request itself is wrong.
	ErrInvalid = errors.New("invalid")
	// ErrNotFound means that what it names is not there.
	ErrNotFound = errors.New("not found")
	// ErrForbidden means that the caller may not.
	ErrForbidden = errors.New("forbidden")
	// ErrState means that the object's state does not allow the request.
	ErrState = errors.New("wrong state")
	// ErrConflict means that someone else has changed the object meanwhile.
	ErrConflict = errors.New("conflict")
	// ErrUnreachable means that a machine does not answer.
	ErrUnreachable = errors.New("unreachable")
)

type refusal struct{ kind, cause error }

func (r refusal) Error() string   { return r.cause.Error() }
func (r refusal) Unwrap() []error { return []error{r.kind, r.cause} }

// Refuse returns an error of one of those kinds.
func Refuse(kind error, format string, args ...any) error {
	return refusal{kind, fmt.Errorf(format, args...)}
}

// Invalid refuses a request for one of its fields.
func Invalid(field, cause string) error {
	return refusal{ErrInvalid, FieldError{field, cause}}
}

// FieldError is what is wrong with one field of a request.
type FieldError struct{ Field, Cause string }

func (e FieldError) Error() string { return e.Field + ": " + e.Cause }
