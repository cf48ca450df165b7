package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/security/redact"
	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/manifest"
)

var statuses = map[wire.Reason]int{
	wire.BadRequest: http.StatusBadRequest, wire.Unauthorized: http.StatusUnauthorized, wire.Forbidden: http.StatusForbidden,
	wire.NotFound: http.StatusNotFound, wire.MethodNotAllowed: http.StatusMethodNotAllowed, wire.AlreadyExists: http.StatusConflict,
	wire.Conflict: http.StatusConflict, wire.WrongState: http.StatusConflict, wire.Expired: http.StatusGone,
	wire.TooLarge: http.StatusRequestEntityTooLarge, wire.UnsupportedMediaType: http.StatusUnsupportedMediaType,
	wire.UnknownHost: http.StatusMisdirectedRequest, wire.Invalid: http.StatusUnprocessableEntity,
	wire.PreconditionRequired: http.StatusPreconditionRequired, wire.TooManyRequests: http.StatusTooManyRequests,
	wire.Internal: http.StatusInternalServerError, wire.Unavailable: http.StatusServiceUnavailable,
}

func refuse(reason wire.Reason, format string, args ...any) error {
	return wire.Error{Status: statuses[reason], Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// describe converts any error to the API's error format.
func describe(err error) wire.Error {
	if own, ok := errors.AsType[wire.Error](err); ok {
		return own
	}
	e := wire.Error{Message: new(redact.Set).Whole(err.Error()), Fields: faults(err)}
	if changed, ok := errors.AsType[service.PlanChangedError](err); ok {
		e.Plan = &changed.Plan
	}
	_, network := errors.AsType[*net.OpError](err)
	switch {
	case apierrors.IsUnauthorized(err):
		e.Reason, e.Message = wire.Unauthorized, "the management cluster does not accept this token; it may have expired"
	case apierrors.IsForbidden(err), errors.Is(err, service.ErrForbidden):
		e.Reason = wire.Forbidden
	case apierrors.IsAlreadyExists(err):
		e.Reason = wire.AlreadyExists
	case apierrors.IsConflict(err), errors.Is(err, service.ErrConflict):
		e.Reason = wire.Conflict
	case errors.Is(err, service.ErrState):
		e.Reason = wire.WrongState
	case apierrors.IsInvalid(err), errors.Is(err, service.ErrInvalid), len(e.Fields) > 0:
		e.Reason = wire.Invalid
	case apierrors.IsNotFound(err), errors.Is(err, service.ErrNotFound):
		e.Reason = wire.NotFound
	case apierrors.IsResourceExpired(err):
		e.Reason, e.Message = wire.Expired, "that list is too old to be continued; start it again"
	case apierrors.IsBadRequest(err):
		e.Reason = wire.BadRequest
	case apierrors.IsRequestEntityTooLargeError(err):
		e.Reason = wire.TooLarge
	case apierrors.IsTooManyRequests(err):
		e.Reason = wire.TooManyRequests
	case network, errors.Is(err, service.ErrUnreachable), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled),
		apierrors.IsServiceUnavailable(err), apierrors.IsTimeout(err), apierrors.IsServerTimeout(err):
		e.Reason = wire.Unavailable
	default:
		e.Reason = wire.Internal
	}
	e.Status = statuses[e.Reason]
	return e
}

// faults returns each field that an error, or any error that it wraps, names.
func faults(err error) (all []wire.Field) {
	switch e := err.(type) { //nolint:errorlint // This is the unwrapping.
	case manifest.Problem:
		return []wire.Field{{Field: e.Field, Message: new(redact.Set).Text(e.Cause), File: e.File, Line: e.Line}}
	case service.FieldError:
		return []wire.Field{{Field: e.Field, Message: e.Cause}}
	case *apierrors.StatusError:
		if apierrors.IsInvalid(e) && e.ErrStatus.Details != nil {
			for _, cause := range e.ErrStatus.Details.Causes {
				all = append(all, wire.Field{Field: cause.Field, Message: cause.Message})
			}
		}
	case interface{ Unwrap() error }:
		return faults(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			all = append(all, faults(inner)...)
		}
	}
	return all
}

// fail answers with an error, and returns the status.
func fail(w http.ResponseWriter, err error) int {
	e := describe(err)
	switch e.Reason {
	case wire.Unauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case wire.TooManyRequests:
		w.Header().Set("Retry-After", "1")
	case wire.Internal:
		logrus.Errorf("A request to the API has failed: %s", e.Message)
	}
	writeJSON(w, e.Status, wire.Failure{Error: e})
	return e.Status
}
