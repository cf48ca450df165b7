package snapshots

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"slipway.dev/slipway/internal/drivers/native/agents"

	"k8s.io/utils/clock"
)

const (
	// A transfer is repeated no sooner than firstTransferDelay, which doubles with each attempt up to longestTransferDelay.
	firstTransferDelay   = 5 * time.Second
	longestTransferDelay = 5 * time.Minute
	// attemptMemory is how long the outcome of a transfer is remembered.
	attemptMemory = time.Hour
	// transferLimit ends the transfer of a snapshot that has stalled.
	transferLimit = 2 * time.Hour
)

// transferTask is one copy of a snapshot to one destination.
type transferTask struct {
	destination, snapshot string
	run                   func(context.Context) error
}

func (t transferTask) key() string { return t.destination + " " + t.snapshot }

// transferAttempt is the last outcome of a task.
type transferAttempt struct {
	ended time.Time
	count int
	err   error
}

// transferWorker works through the tasks of one destination.
type transferWorker struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// transfers copies one cluster's snapshots between the engine's steps, since a copy may take many minutes.
// Each destination has a worker of its own, so one that hangs delays no other. Losing it costs only the copies in progress.
type transfers struct {
	clock    clock.PassiveClock
	mu       sync.Mutex
	workers  map[string]transferWorker
	attempts map[string]transferAttempt
}

func newTransfers(clock clock.PassiveClock) *transfers {
	return &transfers{clock: clock, workers: map[string]transferWorker{}, attempts: map[string]transferAttempt{}}
}

// outcome returns why a task failed when it was last attempted, and whether it may be attempted now.
func (t *transfers) outcome(task transferTask) (due bool, failure error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	last, attempted := t.attempts[task.key()]
	if !attempted {
		return true, nil
	}
	const mostDoublings = 8
	delay := min(firstTransferDelay<<min(last.count-1, mostDoublings), longestTransferDelay)
	return t.clock.Since(last.ended) >= delay, last.err
}

// start begins the tasks that are due, and gives them a moment to finish.
func (t *transfers) start(ctx context.Context, tasks []transferTask) {
	byDestination := map[string][]transferTask{}
	for _, task := range tasks {
		if due, _ := t.outcome(task); due {
			byDestination[task.destination] = append(byDestination[task.destination], task)
		}
	}
	var workers []transferWorker
	for destination, queue := range byDestination {
		workers = append(workers, t.worker(ctx, destination, queue))
	}
	moment, cancel := context.WithTimeout(ctx, agents.Moment)
	defer cancel()
	awaitWorkers(moment, workers)
}

// worker returns the worker of a destination. If there is none, it starts one with the queue.
func (t *transfers) worker(ctx context.Context, destination string, queue []transferTask) transferWorker {
	t.mu.Lock()
	defer t.mu.Unlock()
	if running, ok := t.workers[destination]; ok {
		return running
	}
	maps.DeleteFunc(t.attempts, func(_ string, a transferAttempt) bool { return t.clock.Since(a.ended) > attemptMemory })
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	worker := transferWorker{cancel: cancel, done: make(chan struct{})}
	t.workers[destination] = worker
	go func() {
		defer close(worker.done)
		defer cancel()
		for _, task := range queue {
			if ctx.Err() == nil {
				t.attempt(ctx, task)
			}
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.workers, destination)
	}()
	return worker
}

func (t *transfers) attempt(ctx context.Context, task transferTask) {
	limited, cancel := context.WithTimeout(ctx, transferLimit)
	defer cancel()
	err := task.run(limited)
	if ctx.Err() != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.attempts[task.key()] = transferAttempt{ended: t.clock.Now(), count: t.attempts[task.key()].count + 1, err: err}
}

// stop cancels all transfers, waits for them to end, and forgets their outcomes.
func (t *transfers) stop(ctx context.Context) error {
	t.mu.Lock()
	workers := slices.Collect(maps.Values(t.workers))
	clear(t.attempts)
	t.mu.Unlock()
	for _, worker := range workers {
		worker.cancel()
	}
	awaitWorkers(ctx, workers)
	return ctx.Err()
}

func awaitWorkers(ctx context.Context, workers []transferWorker) {
	for _, worker := range workers {
		select {
		case <-worker.done:
		case <-ctx.Done():
		}
	}
}
