package api

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	watchapi "k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clientretry "k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/server/api/wire"
)

// logoutsKey is in the same Secret as the sessions' key, so that the logouts cannot be lost while that key works.
const logoutsKey = "logouts.json"

var (
	errLoggedOut   = refuse(wire.Unauthorized, "this session has ended; log in again")
	errKeyReplaced = refuse(wire.Unauthorized, "the Secret %s has been deleted or replaced; no session works until the servers are restarted", KeysSecret)
)

// sessions keeps the logouts, which all replicas share, and ends the requests of a session that has logged out.
type sessions struct {
	core      typedcorev1.CoreV1Interface
	namespace string
	key       []byte
	// writing keeps this replica's logouts from conflicting with each other.
	writing sync.Mutex

	mu   sync.Mutex
	open map[*openRequest]bool
	// seen are the logouts as they were last seen, which may lack the latest.
	seen logouts
}

type openRequest struct {
	session session
	cancel  context.CancelFunc
}

// admit refuses a session that has ended. Otherwise it calls cancel when the session ends, until done is called.
func (s *sessions) admit(ctx context.Context, which session, cancel context.CancelFunc) (done func(), err error) {
	// The request is registered before the check, so that no logout falls between the two.
	request := &openRequest{which, cancel}
	s.mu.Lock()
	s.open[request] = true
	s.mu.Unlock()
	done = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, request)
	}
	// A cache would accept the cookie for a moment after another replica has confirmed its logout.
	_, ended, err := s.read(ctx)
	if err == nil && ended.cover(which) {
		err = errLoggedOut
	}
	if err != nil {
		done()
		return nil, err
	}
	return done, nil
}

// knownToHaveEnded uses only the cached logouts.
func (s *sessions) knownToHaveEnded(which session) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen.cover(which)
}

// end records a logout.
func (s *sessions) end(ctx context.Context, which session) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return clientretry.RetryOnConflict(wait.Backoff{Steps: 20, Duration: 5 * time.Millisecond, Jitter: 4}, func() error {
		secret, ended, err := s.read(ctx)
		if err != nil || ended.cover(which) {
			return err
		}
		if secret.Data[logoutsKey], err = json.Marshal(ended.with(which, time.Now())); err != nil {
			return err
		}
		secret, err = s.core.Secrets(s.namespace).Update(ctx, secret, metav1.UpdateOptions{FieldManager: fieldManager})
		if err == nil {
			s.cancelEnded(secret)
		}
		return err
	})
}

func (s *sessions) read(ctx context.Context) (*corev1.Secret, logouts, error) {
	secret, err := s.core.Secrets(s.namespace).Get(ctx, KeysSecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, logouts{}, errKeyReplaced
	}
	if err != nil {
		return nil, logouts{}, refuse(wire.Unavailable, "the server cannot check the session: %v", err)
	}
	ended, err := s.logoutsIn(secret)
	return secret, ended, err
}

func (s *sessions) logoutsIn(secret *corev1.Secret) (logouts, error) {
	if !equal(string(secret.Data[sessionKey]), string(s.key)) {
		return logouts{}, errKeyReplaced
	}
	ended, err := parseLogouts(secret.Data[logoutsKey])
	if err != nil {
		return logouts{}, fmt.Errorf("%s in the Secret %s/%s cannot be read: %w", logoutsKey, s.namespace, KeysSecret, err)
	}
	return ended, nil
}

// cancelEnded ends the requests whose sessions a version of the Secret does not admit.
func (s *sessions) cancelEnded(secret *corev1.Secret) {
	ended, err := s.logoutsIn(secret)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen = ended
	for request := range s.open {
		if err != nil || ended.cover(request.session) {
			request.cancel()
		}
	}
}

// follow applies the logouts at other replicas to this one's streams, until ctx ends.
func (s *sessions) follow(ctx context.Context) {
	// A watch without a version starts with the Secret as it is, so nothing is missed between two watches.
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", KeysSecret).String(), TimeoutSeconds: new(int64(300))}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		changes, err := s.core.Secrets(s.namespace).Watch(ctx, options)
		if err != nil {
			logrus.WithError(err).Debug("The API cannot watch for logouts")
			return
		}
		defer changes.Stop()
		for change := range changes.ResultChan() {
			secret, ok := change.Object.(*corev1.Secret)
			if !ok {
				return
			}
			if change.Type == watchapi.Deleted {
				secret.Data = nil
			}
			s.cancelEnded(secret)
		}
	}, time.Second)
}
