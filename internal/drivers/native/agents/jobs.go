package agents

import (
	"sync"
	"time"
)

// Moment is how long a step waits for a job before it leaves the job to a later step.
const Moment = time.Second

// Jobs runs transfers that continue between steps, because they may take many minutes. The zero value is ready for use.
type Jobs[Key comparable, Result any] struct{ results sync.Map }

// Has reports whether a job is running, or has a result that nobody has collected.
func (j *Jobs[Key, Result]) Has(key Key) bool {
	_, found := j.results.Load(key)
	return found
}

// Start runs a job in the background, unless there is one with that key.
func (j *Jobs[Key, Result]) Start(key Key, run func() Result) {
	result := make(chan Result, 1)
	if _, found := j.results.LoadOrStore(key, result); found {
		return
	}
	go func() {
		result <- run()
		// No step collects the result if the cluster has been deleted.
		time.AfterFunc(time.Hour, func() { j.results.CompareAndDelete(key, result) })
	}()
}

// Collect returns a job's result and forgets the job, if it ends within the timeout.
func (j *Jobs[Key, Result]) Collect(key Key, timeout time.Duration) (result Result, ended bool) {
	found, ok := j.results.Load(key)
	if !ok {
		return result, false
	}
	select {
	case result = <-found.(chan Result):
	default:
		if timeout <= 0 {
			return result, false
		}
		select {
		case result = <-found.(chan Result):
		case <-time.After(timeout):
			return result, false
		}
	}
	j.Forget(key)
	return result, true
}

// Forget drops a job's result.
func (j *Jobs[Key, Result]) Forget(key Key) { j.results.Delete(key) }
