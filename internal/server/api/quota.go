package api

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// quota shares out an amount of something, such as memory, among callers. A caller first waits for room in
// their own share, and only then for room in the whole, so that one caller's backlog never stands before another caller.
type quota struct {
	share int64
	whole *semaphore.Weighted

	mu       sync.Mutex
	accounts map[string]*account
}

// account is the share of one caller. It exists while any request of theirs holds a part or waits for one.
type account struct {
	share    *semaphore.Weighted
	requests int
}

func newQuota(capacity, share int64) *quota {
	return &quota{share: share, whole: semaphore.NewWeighted(capacity), accounts: map[string]*account{}}
}

// take takes an amount if there is room for it now.
func (q *quota) take(caller string, amount int64) (release func(), ok bool) {
	return q.acquire(caller, amount, (*semaphore.Weighted).TryAcquire)
}

// await takes an amount, in the order of arrival, unless ctx ends first.
func (q *quota) await(ctx context.Context, caller string, amount int64) (release func(), ok bool) {
	return q.acquire(caller, amount, func(from *semaphore.Weighted, amount int64) bool { return from.Acquire(ctx, amount) == nil })
}

// acquire lets an amount that is larger than a share fill the share.
func (q *quota) acquire(caller string, amount int64, get func(*semaphore.Weighted, int64) bool) (release func(), ok bool) {
	own := q.open(caller)
	ofShare := min(amount, q.share)
	if !get(own.share, ofShare) {
		q.close(caller)
		return nil, false
	}
	if !get(q.whole, amount) {
		own.share.Release(ofShare)
		q.close(caller)
		return nil, false
	}
	return func() {
		q.whole.Release(amount)
		own.share.Release(ofShare)
		q.close(caller)
	}, true
}

func (q *quota) open(caller string) *account {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.accounts[caller] == nil {
		q.accounts[caller] = &account{share: semaphore.NewWeighted(q.share)}
	}
	q.accounts[caller].requests++
	return q.accounts[caller]
}

func (q *quota) close(caller string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.accounts[caller].requests--
	if q.accounts[caller].requests == 0 {
		delete(q.accounts, caller)
	}
}
