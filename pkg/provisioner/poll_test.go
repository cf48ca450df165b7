package provisioner_test

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/kube/client"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

// counter leaves out the requests for Drivers, which all servers of the test binary share.
type counter struct {
	http.RoundTripper
	requests *atomic.Int64
}

func (c counter) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Query().Get("watch") == "" && strings.Contains(r.URL.Path, "/namespaces/") {
		c.requests.Add(1)
	}
	return c.RoundTripper.RoundTrip(r)
}

// idle returns a Ready cluster that only its timer will bring to its handler again, and the count of requests to the API server.
func idle(t *testing.T) (*testenv.Env, *record, *atomic.Int64) {
	e, o := setUp(t)
	requests := &atomic.Int64{}
	e.Apply("Cluster", "a", bare)
	e.Await("a", v1.ClusterReady, "")
	e.Stop()
	config := rest.CopyConfig(e.API.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, requests} })
	api, err := client.New(config)
	e.Must(err)
	e.API = api
	e.Start()
	e.Settle()
	return e, o, requests
}

func TestAHealthPollOfAnIdleClusterAsksTheAPIServerNothing(t *testing.T) {
	t.Parallel()
	_, o, requests := idle(t)
	observations, before := o.observations.Load(), requests.Load()
	await.Nil(t, func() error {
		if o.observations.Load() == observations {
			return errors.New("it has not been observed")
		}
		return nil
	})
	if made := requests.Load() - before; made != 0 || before == 0 {
		t.Errorf("%d requests, after %d at the start", made, before)
	}
}

func TestAnIdleClusterThatBecomesUnreachableIsReported(t *testing.T) {
	t.Parallel()
	e, o, _ := idle(t)
	o.blind.Store(true)
	e.Await("a", v1.ClusterDegraded, "out of sight")
}

func TestAnIdleClusterThatLosesItsStateIsReported(t *testing.T) {
	t.Parallel()
	e, _, _ := idle(t)
	e.Patch("Secret", "a-state", "metadata: {finalizers: null}")
	e.Delete("Secret", "a-state")
	e.Await("a", v1.ClusterDegraded, "Secret a-state to be restored")
}
