package tunnel

import (
	"context"
	"time"

	"github.com/gorilla/websocket"
	"github.com/rancher/remotedialer"
)

// session is one end of a tunnel. Both ends are remotedialer's client sessions, because only those let the caller keep the WebSocket.
type session struct {
	*remotedialer.Session
	socket *websocket.Conn
}

// newSession takes over a WebSocket. dial opens what the other end asks for; if it is nil, the other end can dial nothing.
func newSession(socket *websocket.Conn, dial remotedialer.Dialer) *session {
	mayDial := func(string, string) bool { return dial != nil }
	s := &session{Session: remotedialer.NewClientSessionWithDialer(mayDial, socket, dial), socket: socket}
	// The library's handlers also set the write deadline, which races with every write. A stuck write ends when serve closes the socket.
	deadline := func() time.Time { return time.Now().Add(remotedialer.PingWaitDuration) }
	socket.SetPongHandler(func(string) error { return socket.SetReadDeadline(deadline()) })
	socket.SetPingHandler(func(string) error {
		if err := socket.WriteControl(websocket.PongMessage, nil, deadline()); err != nil {
			return err
		}
		return socket.SetReadDeadline(deadline())
	})
	return s
}

// serve carries streams until ctx is canceled, or the tunnel breaks or falls silent. It closes the streams, and returns why it has ended.
func (s *session) serve(ctx context.Context) error {
	closeSocket := func() { _ = s.socket.Close() }
	defer s.Close()
	defer closeSocket()
	defer context.AfterFunc(ctx, closeSocket)()
	_, err := s.Serve(ctx)
	return err
}
