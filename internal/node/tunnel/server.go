package tunnel

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"github.com/sirupsen/logrus"

	"slipway.dev/slipway/pkg/drivers"
)

// Server holds the tunnels of the hosts that are connected. A host can dial nothing through it.
type Server struct {
	// latest maps a machine's drivers.Ref to its newest session. A broken session may linger for a minute.
	latest sync.Map
}

// NewServer returns a Server with no tunnels.
func NewServer() *Server { return &Server{} }

// Serve turns an authenticated request into a machine's tunnel. It returns when the tunnel closes.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, machine drivers.Ref) {
	upgrader := websocket.Upgrader{HandshakeTimeout: 5 * time.Second}
	socket, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		// Upgrade has answered the request.
		return
	}
	tunnel := newSession(socket, nil)
	s.latest.Store(machine, tunnel)
	defer s.latest.CompareAndDelete(machine, tunnel)
	logrus.WithField("machine", machine.String()).WithError(tunnel.serve(r.Context())).Info("Its tunnel has closed")
}

// Dial opens a stream to a named target of a machine's agent.
func (s *Server) Dial(ctx context.Context, machine drivers.Ref, to string) (net.Conn, error) {
	tunnel, ok := s.latest.Load(machine)
	if !ok {
		return nil, drivers.RetryAfter(time.Second, errors.New("its tunnel is not connected"))
	}
	return tunnel.(*session).Dial(ctx, "slipway", to)
}
