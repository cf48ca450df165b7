package scope

import (
	"errors"
	"strings"
	"time"

	"k8s.io/client-go/util/flowcontrol"

	"slipway.dev/slipway/internal/security/redact"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// The delay after a first failure. It doubles with each further one.
const (
	SpecBackoff = 30 * time.Second
	// MemberBackoff is short because the cause is often a dropped connection, and trying again disturbs no other node.
	MemberBackoff  = 5 * time.Second
	RemovalBackoff = time.Second

	longestBackoff = 10 * time.Minute
)

// delay replays the stored count of failures, which is how the backoff outlives the process.
func delay(first time.Duration, attempts int32) time.Duration {
	backoff := flowcontrol.NewBackOff(first, longestBackoff)
	for i := int32(0); i < attempts && backoff.Get("") < longestBackoff; i++ {
		backoff.Next("", backoff.Clock.Now())
	}
	return backoff.Get("")
}

// NextFailure returns the record that follows last, which may be nil, when the thing with a hash fails.
// An invalid configuration gets no next retry, since only an edit can help.
func (s *Scope) NextFailure(last *store.Failure, hash, reason string, backoff time.Duration, cause error) *store.Failure {
	next := &store.Failure{Hash: hash, Reason: reason, Message: s.Redactor.Text(cause.Error()), Attempts: 1, Since: s.Now.UTC()}
	if last != nil && last.Hash == hash {
		next.Attempts = last.Attempts + 1
		next.Since = last.Since
	}
	if blamed, ok := errors.AsType[*drivers.ProcessError](cause); ok {
		log := s.Redactor.Whole(blamed.Log)
		tail := log[max(0, len(log)-2*redact.MaxLength):]
		next.Process = &v1.FailedProcess{Machine: blamed.Machine, Name: blamed.Process, Log: strings.ToValidUTF8(tail, "")}
	}
	if explained, ok := errors.AsType[*drivers.ExplainedError](cause); ok {
		known := explained.Wait
		next.Explanation = &v1.Wait{Reason: known.Reason, Machine: known.Machine, Addon: known.Addon, Command: known.Command}
		next.Explanation.Remedy = s.Redactor.Text(known.Remedy)
	}
	if errors.Is(cause, drivers.ErrInvalidConfig) {
		next.Reason = v1.ReasonInvalidConfiguration
	} else {
		next.NextRetry = s.Clock.Now().Add(delay(backoff, next.Attempts)).UTC()
	}
	return next
}
