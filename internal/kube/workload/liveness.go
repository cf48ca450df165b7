package workload

import (
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// errStalled is the error of the caches after the liveness probe has failed.
var errStalled = errors.New("its API server has stopped answering reads")

// livenessPolicy says how a client detects that its API server has stopped serving.
type livenessPolicy struct {
	period, timeout time.Duration
	// failureThreshold is how many consecutive probes must fail. There is no pause between them.
	failureThreshold int
}

var defaultLiveness = livenessPolicy{period: 10 * time.Second, timeout: 5 * time.Second, failureThreshold: 2}

// keepAlive probes the API server until ctx is canceled. An API server that has lost its etcd keeps its watches open, sends
// bookmarks and answers pings, so only a read can tell a quiet cluster from a stalled watch.
func (c *remote) keepAlive(ctx context.Context, policy livenessPolicy) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(policy.period):
		}
		if c.serves(ctx, policy) {
			c.clearFailed()
		} else if ctx.Err() == nil {
			c.reconnect()
		}
	}
}

func (c *remote) serves(ctx context.Context, policy livenessPolicy) bool {
	for range policy.failureThreshold {
		if c.probe(ctx, policy.timeout) {
			return true
		}
	}
	return false
}

// probe gets a Node that does not have to exist, which is one lookup in etcd. It shares the watches' HTTP/2 connection.
func (c *remote) probe(ctx context.Context, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := c.kube.CoreV1().RESTClient().Get().Resource("nodes").Name("slipway-liveness-probe").MaxRetries(0).Do(ctx).Error()
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		// A server that rejects or throttles the request is alive, and another server would answer the same.
		return answer.Status().Code < http.StatusInternalServerError
	}
	return err == nil
}

// reconnect discards the connections and caches from the current API server, and switches to another if there is one.
func (c *remote) reconnect() {
	c.avoidLast()
	c.connections.CloseAll()
	c.nodes.invalidate(errStalled)
	c.volumes.invalidate(errStalled)
	c.pods.invalidate(errStalled)
}
