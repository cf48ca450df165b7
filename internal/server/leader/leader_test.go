package leader_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/server/leader"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// server is a candidate whose way to the API can be cut, so that its requests hang.
type server struct {
	next         http.RoundTripper
	cut, leading atomic.Bool
	sees         atomic.Pointer[func() string]
	stop         context.CancelFunc
	ended        chan error
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	if s.cut.Load() {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	return s.next.RoundTrip(r)
}

func start(e *testenv.Env, address string, duration time.Duration, active *atomic.Int32) *server {
	s := &server{ended: make(chan error, 1)}
	config := rest.CopyConfig(e.API.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { s.next = next; return s })
	var ctx context.Context
	ctx, s.stop = context.WithCancel(e.T.Context())
	candidate := leader.Candidate{Kube: kubernetes.NewForConfigOrDie(config), Namespace: e.Namespace, Name: "server", Address: address, Duration: duration}
	go func() {
		s.ended <- candidate.Run(ctx, func(_ context.Context, leader func() string) { s.sees.Store(&leader) }, func(term context.Context) error {
			defer active.Add(-1)
			if active.Add(1) > 1 {
				return errors.New("two lead at once")
			}
			s.leading.Store(true)
			<-term.Done()
			return nil
		})
	}()
	return s
}

func (s *server) awaitLead(t *testing.T) {
	t.Helper()
	await.Nil(t, func() error {
		if len(s.ended) > 0 {
			t.Fatal(<-s.ended)
		}
		if !s.leading.Load() {
			return errors.New("it does not lead")
		}
		return nil
	})
}

func (s *server) wantLost(t *testing.T, why string) {
	t.Helper()
	if err := <-s.ended; !errors.Is(err, leader.ErrLost) || !strings.Contains(err.Error(), why) {
		t.Errorf("want %q: %v", why, err)
	}
}

// No renewal's deadline could end a term within these tests.
const long = time.Hour

func TestTheStandbyKnowsTheLeaderAndFollowsOneThatResigns(t *testing.T) {
	t.Parallel()
	e, active := testenv.Namespace(t), new(atomic.Int32)
	first := start(e, "192.0.2.1", long, active)
	first.awaitLead(t)
	second := start(e, "192.0.2.2", long, active)
	await.Nil(t, func() error {
		if sees := second.sees.Load(); sees == nil || (*sees)() != "192.0.2.1" {
			return fmt.Errorf("the standby does not know the leader")
		}
		return nil
	})
	first.stop()
	e.Must(<-first.ended)
	second.awaitLead(t)
	if address, err := leader.Address(t.Context(), e.API.Kube, e.Namespace); address != "192.0.2.2" {
		t.Error(address, err)
	}
}

func TestALeaderStopsWhenItsLeaseNamesAnother(t *testing.T) {
	t.Parallel()
	e := testenv.Namespace(t)
	s := start(e, "", long, new(atomic.Int32))
	s.awaitLead(t)
	_, err := e.API.Kube.CoordinationV1().Leases(e.Namespace).Patch(t.Context(), "slipway", types.MergePatchType,
		[]byte(`{"spec": {"holderIdentity": "other"}}`), metav1.PatchOptions{})
	e.Must(err)
	s.wantLost(t, `it names "other"`)
}

func TestALeaderThatIsCutOffStopsBeforeAnotherStarts(t *testing.T) {
	t.Parallel()
	e, active := testenv.Namespace(t), new(atomic.Int32)
	first := start(e, "192.0.2.1", 9*time.Second, active)
	first.awaitLead(t)
	second := start(e, "192.0.2.2", 9*time.Second, active)
	first.cut.Store(true)
	second.awaitLead(t)
	first.wantLost(t, "not renewed")
}
