package releases

import (
	"context"
	"time"
)

// job is a function that runs in the background.
type job[T any] struct {
	// key identifies its inputs.
	key     string
	started time.Time
	cancel  func()
	// retryAt is set when a reconcile first sees that it has failed.
	retryAt time.Time

	// value and err may be read once done is closed.
	done  chan struct{}
	value T
	err   error
}

// startJob runs do until it returns or ctx ends, and then calls finished.
func startJob[T any](ctx context.Context, key string, now time.Time, do func(context.Context) (T, error), finished func()) *job[T] {
	ctx, cancel := context.WithCancel(ctx)
	j := &job[T]{key: key, started: now, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer cancel()
		j.value, j.err = do(ctx)
		close(j.done)
		finished()
	}()
	return j
}

func (j *job[T]) finished() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// stop cancels the job, and waits until it can do nothing more. It accepts nil.
func (j *job[T]) stop() {
	if j != nil {
		j.cancel()
		<-j.done
	}
}

// retryIn returns how long a job that has failed must wait for its next try. The delay starts at the first call.
func (j *job[T]) retryIn(delay time.Duration, now time.Time) time.Duration {
	if j.retryAt.IsZero() {
		j.retryAt = now.Add(delay)
	}
	return j.retryAt.Sub(now)
}
