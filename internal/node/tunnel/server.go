package tunnel

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/rancher/remotedialer"

	"slipway.dev/slipway/pkg/drivers"
)

// Server holds the tunnels of the hosts that are connected. A host can dial nothing through it.
type Server struct {
	sessions *remotedialer.Server
	// latest maps a machine's drivers.Ref to its newest session. A broken session may linger for a minute.
	latest sync.Map
}

type sessionKey struct{}

// NewServer returns a Server with no tunnels.
func NewServer() *Server {
	return &Server{sessions: remotedialer.New(func(r *http.Request) (string, bool, error) {
		key, ok := r.Context().Value(sessionKey{}).(string)
		return key, ok, nil
	}, remotedialer.DefaultErrorWriter)}
}

// Serve turns an authenticated request into a machine's tunnel. It returns when the tunnel closes.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, machine drivers.Ref) {
	key := machine.String() + "/" + rand.Text()
	s.latest.Store(machine, key)
	defer s.latest.CompareAndDelete(machine, key)
	s.sessions.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), sessionKey{}, key)))
}

// Dial opens a stream to a named target of a machine's agent.
func (s *Server) Dial(ctx context.Context, machine drivers.Ref, to string) (net.Conn, error) {
	key, ok := s.latest.Load(machine)
	if !ok || !s.sessions.HasSession(key.(string)) {
		return nil, drivers.RetryAfter(time.Second, errors.New("its tunnel is not connected"))
	}
	return s.sessions.Dialer(key.(string))(ctx, "slipway", to)
}
