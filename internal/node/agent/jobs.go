package agent

import (
	"sync"
	"time"
)

// jobs tracks background work until its outcome has been reported.
type jobs struct {
	mu     sync.Mutex
	byName map[string]*job
}

// job is work that takes longer than one call to the agent may.
type job struct {
	done chan struct{}
	err  error
}

// await starts the named job unless it is running, and waits briefly for it. Each outcome is reported once.
func (j *jobs) await(name string, work func() error) (done bool, err error) {
	j.mu.Lock()
	running := j.byName[name]
	if running == nil {
		running = &job{done: make(chan struct{})}
		if j.byName == nil {
			j.byName = map[string]*job{}
		}
		j.byName[name] = running
		go func() {
			defer close(running.done)
			running.err = work()
		}()
	}
	j.mu.Unlock()
	select {
	case <-running.done:
		j.mu.Lock()
		defer j.mu.Unlock()
		// Another caller may have collected this outcome, and a third may have started the next job of this name.
		if j.byName[name] == running {
			delete(j.byName, name)
		}
		return running.err == nil, running.err
	case <-time.After(poll):
		return false, nil
	}
}
