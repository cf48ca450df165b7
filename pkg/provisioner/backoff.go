package provisioner

import (
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/client-go/util/flowcontrol"

	"slipway.dev/slipway/internal/security/redact"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Delays double from the first to the longest.
const (
	firstSpecDelay = 30 * time.Second
	// A node's failure is often a dropped connection, and trying again disturbs no other node.
	firstMemberDelay = 5 * time.Second
	firstRemoveDelay = time.Second
	longestDelay     = 10 * time.Minute
)

const reasonInvalid = v1.ReasonInvalidConfiguration

// delay replays the stored count of failures, which is how the backoff outlives the process.
func delay(first time.Duration, attempts int32) time.Duration {
	backoff := flowcontrol.NewBackOff(first, longestDelay)
	for i := int32(0); i < attempts && backoff.Get("") < longestDelay; i++ {
		backoff.Next("", backoff.Clock.Now())
	}
	return backoff.Get("")
}

// fail returns the record that follows last when the thing with a hash fails.
func (s *pass) fail(last *store.Failure, hash, reason string, first time.Duration, cause error) *store.Failure {
	next := &store.Failure{Hash: hash, Reason: reason, Message: s.secrets.Text(cause.Error()), Attempts: 1, Since: s.now.UTC()}
	if last != nil && last.Hash == hash {
		next.Attempts, next.Since = last.Attempts+1, last.Since
	}
	if blamed, ok := errors.AsType[*drivers.ProcessError](cause); ok {
		log := s.secrets.Whole(blamed.Log)
		next.Process = &v1.FailedProcess{Machine: blamed.Machine, Name: blamed.Process, Log: strings.ToValidUTF8(log[max(0, len(log)-2*redact.MaxLength):], "")}
	}
	if explained, ok := errors.AsType[*drivers.ExplainedError](cause); ok {
		known := explained.Wait
		next.Explanation = &v1.Wait{Reason: known.Reason, Machine: known.Machine, Remedy: s.secrets.Text(known.Remedy), Command: known.Command}
	}
	if errors.Is(cause, drivers.ErrInvalidConfig) {
		next.Reason = reasonInvalid
	} else {
		next.NextRetry = s.clock.Now().Add(delay(first, next.Attempts)).UTC()
		s.again(next.NextRetry.Sub(s.clock.Now()))
	}
	return next
}

// backingOff reports whether the thing with a hash must not be tried yet.
func (s *pass) backingOff(failure *store.Failure, hash string) bool {
	switch {
	case failure == nil || failure.Hash != hash:
		return false
	case failure.NextRetry.IsZero():
		return true
	case s.now.Before(failure.NextRetry):
		s.again(failure.NextRetry.Sub(s.now))
		return true
	}
	return false
}

// retry ends every delay if the Cluster asks for that. The failures leave the status
// a pass before the annotation goes, so that nobody takes them for the new outcome.
func (s *pass) retry(ctx context.Context) (cleared bool, err error) {
	if s.cluster.Annotations[v1.AnnotationRetry] == "" {
		return false, nil
	}
	state := s.state
	// A spec that has failed and was then given up must not come back.
	if state.Failure != nil && s.desired != nil && state.Failure.Hash == s.desired.Hash {
		cleared, state.Failure = true, nil
	}
	cleared = cleared || state.MembershipFailure != nil || state.OperationFailure != nil
	state.MembershipFailure, state.OperationFailure, s.memo.nextMaintain = nil, nil, time.Time{}
	for name, member := range state.Members {
		cleared, member.Failure = cleared || member.Failure != nil, nil
		state.Members[name] = member
	}
	if s.again(0); cleared {
		state.Retries++
		s.wait("Retrying", "the next try")
		return true, s.save(ctx)
	}
	delete(s.cluster.Annotations, v1.AnnotationRetry)
	return false, s.runtime.Clusters.Save(ctx, s.cluster)
}
