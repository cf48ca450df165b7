package api

import (
	"math"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"slipway.dev/slipway/internal/server/api/wire"
)

// The limits of one replica. The nesting limit is in the manifest reader, and the memory limits are in memory.go.
const (
	maxBody        = 2 << 20
	maxPlanBody    = 8 << 20
	maxLoginBody   = 32 << 10
	maxPlanFiles   = 1000
	maxHeaderBytes = 64 << 10
	requestTimeout = time.Minute
	// A stream ends so that the caller's permissions are checked again.
	streamTimeout  = 15 * time.Minute
	streamsPerUser = 16
	// A plan holds a namespace's resources in memory.
	plansAtOnce       = 4
	plansPerUser      = 2
	requestsPerSecond = 20
	requestBurst      = 200
)

var errRate = refuse(wire.TooManyRequests, "more than %d requests a second; try again in a moment", requestsPerSecond)

type limits struct {
	// Anonymous callers, and credentials that have not been seen yet, are limited by address.
	users, logouts, strangers, newcomers *buckets
	plans, streams                       *quota
	memory                               *memory
}

func newLimits() *limits {
	return &limits{
		users: newBuckets(), logouts: newBuckets(), strangers: newBuckets(), newcomers: newBuckets(),
		plans: newQuota(plansAtOnce, plansPerUser), streams: newQuota(math.MaxInt64, streamsPerUser), memory: newMemory(),
	}
}

type buckets struct {
	mu   sync.Mutex
	each *lru.Cache
}

func newBuckets() *buckets { return &buckets{each: lru.New(10_000)} }

func (b *buckets) allow(key string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	bucket, known := b.each.Get(key)
	if !known {
		bucket = rate.NewLimiter(requestsPerSecond, requestBurst)
		b.each.Add(key, bucket)
	}
	return bucket.(*rate.Limiter).Allow()
}

func address(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

// planTurn waits for a turn to make a plan.
func (c *call) planTurn() (done func(), err error) {
	done, ok := c.api.limits.plans.await(c.ctx, c.user, 1)
	if !ok {
		return nil, refuse(wire.TooManyRequests, "the server is busy with other plans; try again in a moment")
	}
	return done, nil
}

func (l *limits) stream(user string) (done func(), err error) {
	done, ok := l.streams.take(user, 1)
	if !ok {
		return nil, refuse(wire.TooManyRequests, "you have %d streams open, which is the limit", streamsPerUser)
	}
	return done, nil
}
